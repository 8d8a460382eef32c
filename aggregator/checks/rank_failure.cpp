// The rank that died first, rather than the peers that lost their connection to it.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// A kill is noticed a little late, and may by then have made a peer raise an exception.
constexpr Nanoseconds kKillNoticedWithin = 50 * kMillisecond;
constexpr Nanoseconds kKilledTogetherWithin = 20 * kMillisecond;

bool is_earlier(const RankOutcome& one, const RankOutcome& other) {
  const auto lead = [](const RankOutcome& outcome, const RankOutcome& rival) {
    return outcome.cause == Cause::kKill && rival.cause == Cause::kException ? kKillNoticedWithin : 0;
  };
  return one.time + lead(other, one) < other.time + lead(one, other);
}

bool failed_alike(const Evidence& evidence, const RankOutcome& first, const RankOutcome& other) {
  if (other.status != RankStatus::kFailed || other.cause != first.cause) return false;
  if (first.cause == Cause::kKill)
    return is_everyone_killed(evidence.outcomes) ? other.time == first.time
                                                 : other.time <= first.time + kKilledTogetherWithin;
  return first.ending == other.ending && name_place(evidence, first.stack) == name_place(evidence, other.stack);
}

// Open MPI ends a rank whose call it refuses, and the exit status is the class of the error.
std::string error_class_of(const Evidence& evidence, const RankOutcome& outcome) {
  constexpr std::array<std::string_view, 17> kClasses{"BUFFER",  "COUNT",   "TYPE",     "TAG",   "COMM",     "RANK",
                                                      "REQUEST", "ROOT",    "GROUP",    "OP",    "TOPOLOGY", "DIMS",
                                                      "ARG",     "UNKNOWN", "TRUNCATE", "OTHER", "INTERN"};
  if (outcome.cause != Cause::kExit || outcome.stack == nullptr || outcome.event == nullptr) return "";
  const auto is_handler = [](const Frame& frame) { return frame.function.starts_with("ompi_mpi_errors_are_fatal"); };
  const auto index = static_cast<std::size_t>(outcome.event->code - 1);
  return index < kClasses.size() && std::ranges::any_of(evidence.sources.frames(*outcome.stack), is_handler)
             ? fmt::format("MPI_ERR_{}", kClasses.at(index))
             : "";
}

std::string hint_for(const RankState& rank, const RankOutcome& outcome) {
  if (outcome.cause == Cause::kSignal && rank.shutdown)
    return "its program had ended. A backend's threads can abort a process that exits with a group still open: call "
           "destroy_process_group first.";
  switch (outcome.cause) {
    case Cause::kKill:
      return rank.observation.met_oom_killer
                 ? "the out-of-memory killer struck on its host at that moment. `dmesg` says which process it chose."
                 : "SIGKILL leaves no trace in the process, nor of its sender. See the launcher's output, and the "
                   "scheduler's log.";
    case Cause::kBadArgument: return "MPI ends the job when it refuses a call. Fix this argument.";
    case Cause::kException: return "fix this exception first. Errors on other ranks follow from it.";
    case Cause::kExit: return "a rank that leaves early takes the job with it. See its own output for the reason.";
    case Cause::kAbort: return "see this rank's own output for why it gave up.";
    default: return "this rank's end came first. Errors on other ranks follow from it.";
  }
}

void add_peers(const Evidence& evidence, const Ranks& failed, LocationList& locations) {
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    if (std::ranges::binary_search(failed, rank)) continue;
    const std::optional<FailedWait>& failure = evidence.job.rank(rank).failed_wait;
    if (!evidence.graph.blocked_threads(rank).empty()) {
      locations.add_whereabouts(rank);
    } else if (evidence.outcome(rank).status == RankStatus::kTerminated && failure && !failure->wait.calls.empty()) {
      // Whether the connection breaks before the launcher's signal comes is a race.
      locations.add(outermost(*failure->wait.calls.front()));
    }
  }
}

}  // namespace

std::optional<Rank> first_failed_rank(const Evidence& evidence) {
  const Ranks failed =
      evidence.ranks_where([&](Rank rank) { return evidence.outcome(rank).status == RankStatus::kFailed; });
  if (failed.empty()) return std::nullopt;
  const Rank first = std::ranges::min(
      failed, [&](Rank one, Rank other) { return is_earlier(evidence.outcome(one), evidence.outcome(other)); });
  // A launcher can kill the rest before the first has finished dying. They are then waiting for it.
  Ranks at_work;
  std::ranges::copy_if(failed, std::back_inserter(at_work),
                       [&](Rank rank) { return evidence.graph.blocked_threads(rank).empty(); });
  const bool is_overtaken =
      is_everyone_killed(evidence.outcomes) && at_work.size() == 1 &&
      evidence.outcome(at_work.front()).time < evidence.outcome(first).time + 4 * kKillNoticedWithin;
  return is_overtaken ? at_work.front() : first;
}

Finding explain_rank_failure(const Evidence& evidence, Rank first) {
  const RankOutcome& outcome = evidence.outcome(first);
  const Ranks failed =
      evidence.ranks_where([&](Rank rank) { return failed_alike(evidence, outcome, evidence.outcome(rank)); });
  const bool is_everyone = std::ssize(failed) == evidence.job.size() && failed.size() > 1;
  Finding finding{.kind = FindingKind::kRankFailure,
                  .message = fmt::format("{} {}", is_everyone ? "every rank" : name_ranks(failed),
                                         is_everyone ? outcome.describe() : agree_with(failed, outcome.describe())),
                  .culprits = is_everyone ? Ranks{} : failed,
                  .hint = is_everyone ? "all ranks failed alike, so this is no fault between ranks."
                                      : hint_for(evidence.job.rank(first), outcome)};
  if (const std::string error_class = error_class_of(evidence, outcome); !error_class.empty()) {
    finding.message =
        fmt::format("MPI refused a call of {} with {}", is_everyone ? "every rank" : name_ranks(failed), error_class);
    finding.hint = "MPI ends the job when it refuses a call. Check the arguments at this line.";
  }
  if (outcome.event != nullptr)
    place_in_model(finding, Place{.module = &outcome.event->module, .step = outcome.event->step});
  // Some launchers kill the ranks that wait when another node fails to start its own.
  const bool is_any_unknown = std::ranges::count(evidence.outcomes, RankStatus::kUnknown, &RankOutcome::status) != 0;
  if (outcome.cause == Cause::kKill && is_any_unknown && !evidence.graph.blocked_threads(first).empty()) {
    finding.severity = Severity::kNote;
    finding.culprits.clear();
    finding.hint =
        "it was waiting, so the cause may lie in a rank whose log is missing. See the launcher's own output.";
  }
  LocationList locations(evidence);
  for (const Rank rank : failed) locations.add_whereabouts(rank, true);
  add_peers(evidence, failed, locations);
  finding.locations = locations.finish(failed);
  finding.consequences = describe_consequences(evidence, failed, true);
  return finding;
}

std::optional<Finding> find_communication_failure(const Evidence& evidence) {
  const Ranks victims = evidence.ranks_where([&](Rank rank) {
    return evidence.outcome(rank).status == RankStatus::kVictim && evidence.job.rank(rank).failed_wait;
  });
  if (victims.empty()) return std::nullopt;
  const Rank first =
      std::ranges::min(victims, {}, [&](Rank rank) { return evidence.job.rank(rank).failed_wait->time; });
  const RankState& state = evidence.job.rank(first);
  const Calls& calls = state.failed_wait->wait.calls;
  const bool is_all_known = std::ranges::count(evidence.outcomes, RankStatus::kUnknown, &RankOutcome::status) == 0;
  // With a log missing, the rank that failed first may be the one that nothing is known of.
  Finding finding{
      .kind = FindingKind::kRankFailure,
      .severity = is_all_known ? Severity::kError : Severity::kNote,
      .message = fmt::format("{} failed on rank {}, which then {}",
                             calls.empty() ? "a wait" : name_operation(outermost(*calls.front())), first,
                             evidence.outcome(first).describe()),
      .culprits = is_all_known && victims.size() == 1 ? victims : Ranks{},
      .hint =
          is_all_known
              ? "the ranks' calls agree, so look at the arguments that the library complains of, and at the network."
              : "the cause may lie in a rank whose log is missing."};
  if (!calls.empty()) place_in_group(finding, *calls.front());
  const auto is_refused = [&](Rank rank) {
    return !has_timed_out(evidence.job.rank(rank)) &&
           evidence.outcome(rank).describe() == evidence.outcome(first).describe();
  };
  if (victims.size() > 1 && std::ssize(victims) == evidence.job.size() && std::ranges::all_of(victims, is_refused)) {
    finding.message = "every rank " + evidence.outcome(first).describe();
    finding.hint = "the library refused this call on every rank, so this is no fault between ranks.";
    LocationList everyone(evidence);
    for (const Rank rank : victims) everyone.add_whereabouts(rank);
    finding.locations = everyone.finish({});
    return finding;
  }
  if (is_all_known) finding.details = compare_settings(evidence);
  LocationList locations(evidence);
  locations.add_whereabouts(first);
  add_peers(evidence, {first}, locations);
  finding.locations = locations.finish(finding.culprits);
  finding.consequences = describe_consequences(evidence, {first}, false);
  return finding;
}

}  // namespace oddrank
