// Process groups that ranks created in different orders.
#include <fmt/format.h>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/drift.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// Groups with equal members cross without any error. Only their descriptions or lines tell them apart.
bool are_purposes_swapped(const Mismatch& mismatch) {
  const Call& odd = mismatch.odd_call();
  const Call& usual = mismatch.usual_call();
  const Group& group = *odd.created;
  if (!group.contains(odd.rank) || !group.contains(usual.rank)) return false;
  const bool is_described = group.description != usual.created->description;
  return are_swapped(mismatch, [&](const Call& one, const Call& other) {
    return one.created->members == group.members &&
           (is_described ? one.created->description == other.created->description : one.site == other.site);
  });
}

}  // namespace

std::optional<Finding> explain_group_order(const Evidence& evidence, const Mismatch& mismatch) {
  const Difference& difference = mismatch.difference;
  const Call& odd = mismatch.odd_call();
  const std::string odd_ranks = name_ranks(ranks_of(difference.sides.front()));
  const std::string usual_ranks = name_ranks(ranks_of(difference.sides.back()));
  Finding finding{
      .kind = FindingKind::kOrderMismatch, .severity = difference.severity, .culprits = difference.culprits};
  finding.hint =
      "PyTorch names a group by how many were created before it. Call new_group for every group, on every rank, in one "
      "order.";
  // Separate groups under one name sometimes get away with it.
  const auto has_come_to_grief = [&](Rank rank) {
    const CallPtr& last = evidence.job.rank(rank).last_call;
    return last && last->op == Op::kConnectGroup &&
           (evidence.graph.is_stuck(rank) || evidence.job.rank(rank).failed_wait);
  };
  if (!evidence.ranks_where(has_come_to_grief).empty()) finding.severity = Severity::kError;
  if (difference.aspect == Aspect::kPurpose) {
    if (!are_purposes_swapped(mismatch)) return std::nullopt;
    finding.severity = Severity::kError;
    finding.message = fmt::format("{} created groups in another order than {}", odd_ranks, usual_ranks);
    finding.details.emplace_back(
        "The groups have the same members, so nothing fails: each pairs up with the wrong one.");
  } else if (odd.created->members == mismatch.usual_call().created->members) {
    finding.message = fmt::format("{} had created another number of groups than {}", odd_ranks, usual_ranks);
    finding.details.emplace_back("Groups made with use_local_synchronization count only on their members.");
  } else {
    finding.message =
        fmt::format("{} created a group of {} where {} created one of {}", odd_ranks, name_ranks(odd.created->members),
                    usual_ranks, name_ranks(mismatch.usual_call().created->members));
  }
  finding.details.push_back(fmt::format("This is each rank's call #{} of new_group.", call_number(odd)));
  LocationList locations(evidence);
  for (const Calls& side : difference.sides) locations.add(side);
  finding.locations = locations.finish(finding.culprits);
  return finding;
}

}  // namespace oddrank
