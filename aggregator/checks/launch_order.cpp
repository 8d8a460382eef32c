// Collectives on two communicators of one device, launched in opposite orders.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "aggregator/matching/launch_order.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

int device_of(const JobState& job, const Group& group, Rank rank) {
  const std::vector<Member>& members = job.memberships().members.at(&group);
  const auto member = std::ranges::find(members, rank, &Member::rank);
  return member != members.end() ? member->membership.device : kUnknownDevice;
}

bool is_trusted(const JobState& job, const Inversion& inversion) {
  return std::ranges::all_of(inversion.before_it, [&](const CallPtr& call) {
    const bool shares_device = call->group->repeats_ranks() || device_of(job, *call->group, call->rank) ==
                                                                   device_of(job, *inversion.other.group, call->rank);
    return shares_device && job.rank(call->rank).gaps == 0;
  });
}

}  // namespace

std::optional<Finding> find_launch_order_risk(const Evidence& evidence) {
  const Inversion* first = nullptr;
  for (const GroupState* group : evidence.job.groups()) {
    const std::optional<Inversion>& inversion = group->collectives.inversion();
    if (!inversion || !is_trusted(evidence.job, *inversion)) continue;
    if (first == nullptr || inversion->before_it.front()->time < first->before_it.front()->time) first = &*inversion;
  }
  if (first == nullptr) return std::nullopt;

  const TrackedCall& call = outermost(*first->before_it.front());
  const Ranks before = ranks_of(first->before_it);
  const Ranks after = ranks_of(first->after_it);
  const Call other{.group = first->other.group, .site = first->other.site, .op = first->other.op};
  Finding finding{.kind = FindingKind::kOrderMismatch, .severity = Severity::kWarning};
  if (before.size() != after.size()) finding.culprits = before.size() < after.size() ? before : after;
  std::ranges::sort(finding.culprits);
  finding.message =
      fmt::format("{} launched the {} on {} before the {} on {}, {} after it", name_ranks(before), name_operation(call),
                  name_group(*call.group), name_operation(other), name_group(*other.group), name_ranks(after));
  finding.details.emplace_back(
      "The two share a device. If it does not run both kernels at once, they wait for each other.");
  finding.hint = "launch the collectives of all communicators in one order on all ranks.";
  place_in_group(finding, call);
  LocationList locations(evidence);
  for (const CallPtr& early : first->before_it) locations.add(outermost(*early), ", first");
  for (const Rank rank : after)
    locations.add(rank, fmt::format("{} on {}, first", name_operation(other), name_group(*other.group)), other.site);
  finding.locations = locations.finish(finding.culprits);
  return finding;
}

}  // namespace oddrank
