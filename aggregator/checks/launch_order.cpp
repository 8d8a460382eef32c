// Collectives on two communicators of one device, launched in opposite orders.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/matching/launch_order.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// Nothing if the marks do not say: the rank is no member, or has used too many communicators since.
std::optional<std::uint64_t> position_on(const Group& other, const TrackedCall& call) {
  if (!call.launched_after) return std::nullopt;
  const LaunchMarks& marks = *call.launched_after;
  const auto mark = std::ranges::find(marks, &other, &LaunchMark::group);
  if (mark != marks.end()) return mark->sequence;
  const bool has_not_used_it = marks.size() < kMaxLaunchMarks && other.contains(call.rank) && !other.repeats_ranks();
  return has_not_used_it ? std::optional<std::uint64_t>(0) : std::nullopt;
}

int device_of(const World& world, const Group& group, Rank rank) {
  const std::vector<Seat>& seats = world.rosters().seats.at(&group);
  const auto seat = std::ranges::find(seats, rank, &Seat::rank);
  return seat != seats.end() ? seat->membership.device : kUnknownDevice;
}

bool is_trusted(const World& world, const Inversion& inversion) {
  return std::ranges::all_of(inversion.before_it, [&](const CallPtr& call) {
    const bool shares_device = call->group->repeats_ranks() || device_of(world, *call->group, call->rank) ==
                                                                   device_of(world, *inversion.other.group, call->rank);
    return shares_device && world.rank(call->rank).gaps == 0;
  });
}

}  // namespace

std::optional<Inversion> find_inversion(const Calls& calls) {
  std::map<std::string_view, LaunchMark> latest;
  for (const CallPtr& call : calls) {
    if (!call->launched_after) continue;
    for (const LaunchMark& mark : *call->launched_after) {
      LaunchMark& known = latest.try_emplace(mark.group->name, mark).first->second;
      if (mark.group == known.group && mark.sequence > known.sequence) known = mark;
    }
  }
  for (const auto& [name, mark] : latest) {
    const auto is_behind = [&, &mark = mark](const CallPtr& call) {
      return position_on(*mark.group, *call).value_or(mark.sequence) < mark.sequence;
    };
    if (std::ranges::none_of(calls, is_behind)) continue;
    Inversion inversion{mark};
    for (const CallPtr& call : calls) {
      if (position_on(*mark.group, *call)) (is_behind(call) ? inversion.before_it : inversion.after_it).push_back(call);
    }
    return inversion;
  }
  return std::nullopt;
}

std::optional<Finding> find_launch_order_risk(const Evidence& evidence) {
  const Inversion* first = nullptr;
  for (const GroupState* group : evidence.world.groups()) {
    const std::optional<Inversion>& inversion = group->collectives.inversion();
    if (!inversion || !is_trusted(evidence.world, *inversion)) continue;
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
