// A collective that some members called, and others left without calling.
#include <fmt/format.h>

#include <algorithm>

#include <span>
#include "aggregator/checks/checks.h"
#include "aggregator/explain/departure.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

struct Absence {
  const GroupState* group;
  const Calls* present;
  Ranks absent;

  [[nodiscard]] Nanoseconds time() const { return std::ranges::min(*present, {}, &Call::time)->time; }
};

// A rank need not hear of a group that it is not in. But once the creation hangs, all count alike.
std::optional<Absence> absence_from_creation(const Evidence& evidence, const GroupState& creations,
                                             const Calls& calls) {
  const auto hangs_in_creation = [&](const CallPtr& call) {
    const RankState& rank = evidence.job.rank(call->rank);
    return rank.last_declaration == call && rank.last_call->op == Op::kConnectGroup &&
           evidence.graph.is_stuck(call->rank);
  };
  if (std::ranges::none_of(calls, hangs_in_creation)) return std::nullopt;
  Ranks absent = evidence.ranks_where([&](Rank rank) {
    return creations.group.contains(rank) &&
           !creations.collectives.has_reached(creations.group.index_of.at(rank), calls.front()->sequence) &&
           (evidence.graph.is_stuck(rank) || has_departed(evidence, creations, rank));
  });
  return absent.empty() ? std::nullopt : std::optional(Absence{&creations, &calls, std::move(absent)});
}

// Whether the absent ranks are neighbours of none of the callers, so that no data is missing.
bool is_harmless(const Absence& absence) {
  return std::ranges::all_of(*absence.present, [&](const CallPtr& call) {
    if (!is_among_neighbors(call->op)) return false;
    const Ranks neighbors = neighbors_of(*call);
    return std::ranges::find_first_of(neighbors, absence.absent) == neighbors.end();
  });
}

// A harmless absence comes first only if there is no other.
std::optional<Absence> first_absence(const Evidence& evidence, const GroupState& group) {
  std::optional<Absence> harmless;
  for (const auto& [sequence, calls] : group.collectives.pending()) {
    if (calls.front()->op == Op::kDeclareGroup) return absence_from_creation(evidence, group, calls);
    const bool is_awaited = std::ranges::any_of(calls, [&](const CallPtr& call) {
      return (!call->is_finished || call->has(call_flags::kOnDevice)) && evidence.graph.is_stuck(call->rank);
    });
    Absence absence{&group, &calls};
    for (int index = 0; index < group.group.size(); ++index) {
      const Rank member = evidence.job.presumed_member(group.group, index);
      const bool is_known = is_awaited || group.collectives.is_position_known(index, evidence.job.rank(member).gaps);
      if (is_known && !group.collectives.has_reached(index, sequence) && has_departed(evidence, group, member) &&
          std::ranges::count(absence.absent, member) == 0)
        absence.absent.push_back(member);
    }
    if (absence.absent.empty()) continue;
    if (!is_harmless(absence)) return absence;
    if (!harmless) harmless = std::move(absence);
  }
  return harmless;
}

// Ranks may go missing independently, each from another group. One that was absent first may cause no later absence.
void add_other_absences(const Evidence& evidence, std::span<const Absence> others, LocationList& locations,
                        Finding& finding) {
  constexpr std::size_t kMostListed = 4;
  std::size_t count = 0;
  for (const Absence& absence : others) {
    const auto is_new = [&](Rank rank) { return !std::ranges::binary_search(finding.culprits, rank); };
    if (absence.absent.size() > absence.present->size() || !std::ranges::all_of(absence.absent, is_new)) continue;
    finding.culprits.insert(finding.culprits.end(), absence.absent.begin(), absence.absent.end());
    std::ranges::sort(finding.culprits);
    for (const Rank rank : absence.absent) add_departure(evidence, *absence.group, rank, locations);
    if (++count > kMostListed) continue;
    const Call& call = *absence.present->front();
    locations.add(*absence.present);
    finding.details.push_back(fmt::format("Independently, {} never called the {} of {}, on {}.",
                                          name_ranks(absence.absent), name_operation(call),
                                          name_ranks(ranks_of(*absence.present)), name_group(*call.group)));
  }
  if (count != 0) finding.message += fmt::format("; in all, {} are absent", name_ranks(finding.culprits));
}

std::optional<Finding> explain_first_absence(const Evidence& evidence, bool wants_harmless) {
  std::vector<Absence> absences;
  for (const GroupState* group : evidence.job.groups()) {
    const std::optional<Absence> absence = first_absence(evidence, *group);
    if (absence && is_harmless(*absence) == wants_harmless && !evidence.graph.is_unpairable(*group))
      absences.push_back(*absence);
  }
  if (absences.empty()) return std::nullopt;
  std::ranges::stable_sort(absences, {}, &Absence::time);
  Absence* first = &absences.front();

  const Call& call = *first->present->front();
  Ranks present = ranks_of(*first->present);
  std::ranges::sort(present);
  std::ranges::sort(first->absent);
  const Ranks& absent = first->absent;
  const bool is_routine = std::ranges::count(first->group->collectives.history(), Footprint::of(call)) != 0;
  const bool is_compulsory = is_joining(call.op) || call.op == Op::kCreateIntercommunicator || call.op == Op::kInit ||
                             call.op == Op::kFinalize;
  LocationList locations(evidence);
  locations.add(*first->present);
  std::string instead;
  for (const Rank rank : absent) instead = add_departure(evidence, *first->group, rank, locations);

  Finding finding{.kind = FindingKind::kMissingCollective};
  // Aborting a communicator takes back a call. So does letting it time out, if the rank then goes on communicating.
  const auto is_taken_back = [&](const CallPtr& made) {
    const bool has_recovered = made->has_failed && !evidence.job.rank(made->rank).failed_wait;
    return (made->is_abandoned || has_recovered) && evidence.outcome(made->rank).cause == Cause::kNone;
  };
  if (wants_harmless || std::ranges::all_of(*first->present, is_taken_back)) finding.severity = Severity::kWarning;
  place_in_group(finding, call);
  if (present.size() < absent.size() && !is_compulsory) {
    finding.culprits = present;
    finding.message =
        fmt::format("only {} called {}; {} {}", name_ranks(present), name_operation(call), name_ranks(absent),
                    instead.empty() ? "did not" : agree_with(absent, instead) + " without it");
  } else {
    if (absent.size() < present.size() || is_routine || is_compulsory) finding.culprits = absent;
    finding.message = fmt::format("{} never called the {} of {}{}", name_ranks(absent), name_operation(call),
                                  name_ranks(present), phrase_instead(absent, instead));
  }
  if (finding.culprits == absent) add_other_absences(evidence, std::span(absences).subspan(1), locations, finding);
  finding.locations = locations.finish(finding.culprits);
  if (evidence.job.is_from_dumps() && finding.culprits != present) {
    finding.hint =
        "the dumps do not say why. A rank that is absent may have crashed, be stuck elsewhere, or have skipped the "
        "call: see its own output and its stack.";
  } else if (wants_harmless) {
    finding.hint =
        "no data is lost, since the absent ranks are no caller's neighbours. But MPI asks every member to make the "
        "call.";
  } else if (is_routine) {
    finding.details.push_back(
        fmt::format("All members had run this line before, but {} ran it fewer times.", name_ranks(absent)));
    finding.hint =
        "all ranks must run it equally often. Look for uneven data, or a `continue` or `break` that only some ranks "
        "take.";
  } else {
    finding.hint = "every member of the group must make the call. Move it out of code that only some ranks run.";
  }
  finding.consequences = describe_consequences(evidence, {}, true);
  return finding;
}

}  // namespace

std::optional<Finding> find_missing_collective(const Evidence& evidence) {
  return explain_first_absence(evidence, false);
}

std::optional<Finding> find_harmless_absence(const Evidence& evidence) { return explain_first_absence(evidence, true); }

}  // namespace oddrank
