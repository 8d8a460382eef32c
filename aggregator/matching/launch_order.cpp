#include "aggregator/matching/launch_order.h"

#include <algorithm>
#include <map>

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

}  // namespace oddrank
