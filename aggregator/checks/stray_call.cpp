// A call that only some ranks make, and that pairs up with a like call of the others, so that the job breaks later.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "aggregator/explain/parting.h"
#include "aggregator/matching/majority.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// Judges the calls of one group that follow its members' last meeting.
class TrailWalk {
 public:
  TrailWalk(const Evidence& evidence, const GroupState& group)
      : evidence_(evidence), trail_(group.collectives.trail()) {
    for (const Calls& calls : trail_.run()) later_.insert(later_.end(), calls.begin(), calls.end());
    for (const auto& [sequence, calls] : group.collectives.pending()) {
      if (later_.size() < kMostLaterCalls * group.group.members.size())
        later_.insert(later_.end(), calls.begin(), calls.end());
    }
  }

  std::optional<TimedFinding> first_stray_call() {
    for (const Calls& calls : trail_.run()) {
      const std::optional<Difference> difference = partition_calls(
          calls, Aspect::kSite, [&](const Call& one, const Call& other) { return path_of(one) == path_of(other); });
      if (!difference || trail_.was_survived(calls)) continue;
      // Calls that do not fit each other are reported as the mismatch that they are.
      if (const auto misfit = compare_collectives(calls); misfit && misfit->severity == Severity::kError) break;
      if (std::optional<TimedFinding> found = judge(*difference)) return found;
    }
    return std::nullopt;
  }

 private:
  static constexpr std::size_t kMostLaterCalls = 64;

  const std::string& path_of(const Call& call) {
    const auto [entry, is_new] = paths_.try_emplace(call.site);
    if (is_new) entry->second = user_path_of(evidence_.sources.frames(*call.site));
    return entry->second;
  }

  // Whether the caller went on to make the call that the other rank had made in its place.
  bool comes_to(const Call& caller, const Call& other) {
    return std::ranges::any_of(later_, [&](const CallPtr& call) {
      return call->rank == caller.rank && call->sequence > caller.sequence && call->op == other.op &&
             path_of(*call) == path_of(other);
    });
  }

  std::optional<TimedFinding> judge(const Difference& difference) {
    const std::array sides{&difference.sides.front(), &difference.sides.back()};
    const Call& odd = *sides[0]->front();
    const Call& usual = *sides[1]->front();
    const Parting parting = find_parting(evidence_, odd, usual);
    const std::array is_late{comes_to(odd, usual), comes_to(usual, odd)};
    const std::array is_routine{trail_.was_shared(odd), trail_.was_shared(usual)};
    // The side whose call the other side lacks.
    std::optional<std::size_t> maker = parting.chosen_side();
    if (!maker && is_late[0] != is_late[1]) maker = is_late[0] ? 0 : 1;
    if (!maker && is_routine[0] != is_routine[1]) maker = is_routine[0] ? 1 : 0;
    if (!maker || parting.is_by_design()) return std::nullopt;

    const Calls& makers = *sides.at(*maker);
    const Calls& others = *sides.at(1 - *maker);
    const bool is_extra = difference.culprits.empty() ? parting.chosen_side() || !is_routine.at(*maker) : *maker == 0;
    const auto name = [&](const Call& call, const Call& other) {
      return fmt::format("the {}{}", name_operation(call), phrase_place(evidence_, call.site, other.site));
    };
    const std::string made = name(*makers.front(), *others.front());
    Finding finding{.kind = FindingKind::kMissingCollective, .culprits = ranks_of(is_extra ? makers : others)};
    std::ranges::sort(finding.culprits);
    finding.message =
        fmt::format(fmt::runtime(is_extra ? "only {} called {}" : "{} skipped {}"), name_ranks(finding.culprits), made);
    finding.details = {fmt::format("It paired up with {} of {}, so the job broke only later.",
                                   name(*others.front(), *makers.front()), name_ranks(ranks_of(others)))};
    finding.hint =
        is_extra
            ? "every member of the group must make the call. Move it out of code that only some ranks run."
            : "every rank must make the call. If it is conditional, decide together: all-reduce the condition first.";
    finding.is_skip = true;
    place_in_group(finding, *makers.front());
    LocationList locations(evidence_);
    for (const Calls& side : difference.sides) locations.add(side);
    finding.locations = locations.finish(finding.culprits);
    return TimedFinding{std::move(finding), Mismatch{difference}.time()};
  }

  const Evidence& evidence_;
  const Trail& trail_;
  Calls later_;
  std::map<const RawStack*, std::string> paths_;
};

}  // namespace

std::optional<TimedFinding> find_stray_call(const Evidence& evidence, const Finding& breakage) {
  std::optional<TimedFinding> first;
  for (const GroupState* group : evidence.job.groups()) {
    if (group->collectives.trail().run().empty()) continue;
    const bool is_same_group = breakage.group == name_group(group->group);
    if (breakage.group && !is_same_group) continue;
    std::optional<TimedFinding> found = TrailWalk(evidence, *group).first_stray_call();
    if (!found || (is_same_group && breakage.call_number && found->finding.call_number >= breakage.call_number))
      continue;
    if (!first || found->time < first->time) first = std::move(found);
  }
  return first;
}

}  // namespace oddrank
