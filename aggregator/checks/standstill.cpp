// A job in which no rank waits for another, and which has stopped moving or was interrupted. Only stacks can tell why.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "aggregator/result/stack_tree.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// A rank that waits for a store's key waits for another rank.
Ranks find_odd_ranks(const Evidence& evidence, const Ranks& present, const std::vector<Location>& rows) {
  Ranks not_in_store = present;
  std::erase_if(not_in_store, [&](Rank rank) {
    const RankState& state = evidence.job.rank(rank);
    const auto blockage = state.blockages.find(thread_to_show(state, evidence.sources));
    return blockage != state.blockages.end() && blockage->second.what == Awaited::kStoreKey;
  });
  return !not_in_store.empty() && not_in_store.size() < present.size() ? not_in_store : minority_of(rows);
}

}  // namespace

std::optional<Finding> find_standstill(const Evidence& evidence) {
  const Situation& situation = evidence.situation;
  const bool is_still = situation.standstill != 0;
  const Ranks present = evidence.ranks_where([&](Rank rank) {
    const RankStatus status = evidence.outcome(rank).status;
    return (status == RankStatus::kRunning || status == RankStatus::kTerminated) &&
           !evidence.job.rank(rank).has(identity_flags::kAlone);
  });
  if (present.empty() || (!is_still && situation.stop != Stop::kInterrupted)) return std::nullopt;

  const auto list_rows = [&](const Ranks& culprits) {
    LocationList locations(evidence);
    for (const Rank rank : present) locations.add_whereabouts(rank);
    return locations.finish(culprits);
  };
  Finding finding{.kind = FindingKind::kStall,
                  .severity = situation.stop == Stop::kHangTimeout ? Severity::kError : Severity::kNote};
  if (is_still) finding.culprits = find_odd_ranks(evidence, present, list_rows({}));
  finding.locations = list_rows(finding.culprits);
  if (is_still) {
    const std::string odd = finding.culprits.empty()
                                ? ""
                                : fmt::format(", and {} {}", name_ranks(finding.culprits),
                                              agree_with(finding.culprits, "is elsewhere than the rest"));
    finding.message =
        fmt::format("nothing has moved on any rank for {}{}", describe_duration(situation.standstill), odd);
    finding.hint = "no rank communicates, computes or reads. Look at what the innermost frames wait for.";
    for (Location& row : finding.locations) {
      if (row.activity.ends_with(" busy")) row.activity = agree_with(row.ranks, "is idle");
    }
  } else {
    finding.message = "the job was interrupted while no rank had waited long for another";
  }
  describe_blockages(evidence, present, finding);
  const std::vector<std::string> tree = draw_stack_tree(finding.locations);
  if (tree.empty() && !is_still) return std::nullopt;
  finding.details.insert(finding.details.end(), tree.begin(), tree.end());
  return finding;
}

}  // namespace oddrank
