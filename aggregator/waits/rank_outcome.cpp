#include "aggregator/waits/rank_outcome.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

const RawStack* stack_at(const RankState& rank, const LifeEvent& event) {
  if (event.stack != nullptr && !event.stack->empty()) return event.stack;
  const auto& threads = rank.own_sample.threads;
  if (rank.own_sample.time < event.time || threads.empty()) return nullptr;
  for (const ThreadId thread : {event.thread, rank.observation.main_thread}) {
    const auto found = threads.find(thread);
    if (found != threads.end() && !found->second.empty()) return &found->second;
  }
  return nullptr;
}

RankOutcome ended_by(const RankState& rank, const LifeEvent& event, RankStatus status, Cause cause,
                     std::string ending) {
  return {status, cause, event.time, std::move(ending), stack_at(rank, event), std::nullopt, &event};
}

std::string first_line_of(const std::string& text) {
  constexpr std::size_t kLongest = 300;
  const std::size_t length = std::min(text.find('\n'), kLongest);
  return length < text.size() ? text.substr(0, length) + " ..." : text;
}

bool asks_to_end(int signal) { return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT; }

RankOutcome from_signal(const RankState& rank, const LifeEvent& signal) {
  const std::string name = name_signal(signal.code);
  if (signal.origin == SignalOrigin::kAncestor && asks_to_end(signal.code)) {
    return ended_by(rank, signal, RankStatus::kTerminated, Cause::kSignal,
                    fmt::format("was ended by the launcher ({})", name));
  }
  return ended_by(
      rank, signal, RankStatus::kFailed, Cause::kSignal,
      signal.origin == SignalOrigin::kSelf ? "died of " + name : fmt::format("was sent {} by another process", name));
}

RankOutcome from_exit(const RankState& rank, const LifeEvent& exit) {
  const bool was_requested = rank.exit_request && rank.exit_request->code == exit.code;
  if (was_requested && !rank.exit_request->text.empty()) return from_exception(rank, *rank.exit_request);
  const bool skips_finalize = rank.uses_mpi && !rank.finalize;
  const std::string ending = fmt::format("exited{}{}", exit.code != 0 ? fmt::format(" with status {}", exit.code) : "",
                                         skips_finalize ? " without calling MPI_Finalize" : "");
  // An error status is a failure only if it cuts others short, which judge_outcomes decides.
  return ended_by(rank, was_requested ? *rank.exit_request : exit, RankStatus::kFinished,
                  exit.code != 0 || skips_finalize ? Cause::kExit : Cause::kNone, ending);
}

// The signal may reach the ranks some time before the report's moment, which follows reading and sampling.
bool is_due_to_interruption(const Situation& situation, Nanoseconds time) {
  constexpr Nanoseconds kLongestLead = 5 * kSecond;
  return situation.stop == Stop::kInterrupted && time + kLongestLead > situation.now;
}

bool has_ended_its_program(const RankState& rank) {
  return rank.shutdown || (rank.finalize && rank.finalize->is_finished);
}

RankOutcome own_account(const RankState& rank) {
  if (rank.left_world) return {RankStatus::kFinished, Cause::kNone, rank.left_world->time, "went on to another world"};
  if (rank.exception) return from_exception(rank, *rank.exception);
  if (rank.bad_argument && rank.observation.is_gone && rank.last_transfer <= rank.bad_argument->time + kSecond) {
    const std::string& text = rank.bad_argument->text;
    const std::size_t colon = std::min(text.find(':'), text.size());
    RankOutcome outcome = ended_by(rank, *rank.bad_argument, RankStatus::kFailed, Cause::kBadArgument,
                                   "passed a bad argument to " + text.substr(0, colon));
    outcome.error_text = text.substr(std::min(colon + 1, text.size()));
    if (!rank.finalize) return outcome;
  }
  if (rank.abort) {
    return ended_by(rank, *rank.abort, RankStatus::kFailed, Cause::kAbort,
                    fmt::format("called MPI_Abort with code {}", rank.abort->code));
  }
  if (!rank.observation.is_gone) return {RankStatus::kRunning};
  // Runtimes such as the JVM handle faults and go on.
  const bool outlived_signal = rank.signal && rank.exit && rank.exit->time > rank.signal->time &&
                               (rank.exit->code == 0 || rank.last_progress > rank.signal->time + kSecond);
  if (rank.signal && !outlived_signal) {
    RankOutcome outcome = from_signal(rank, *rank.signal);
    if (outcome.status == RankStatus::kFailed && rank.shutdown && rank.shutdown->time < rank.signal->time)
      outcome.ending += " while Python was shutting down";
    if (outcome.status == RankStatus::kFailed || !has_ended_its_program(rank)) return outcome;
  }
  if (rank.exit) return from_exit(rank, *rank.exit);
  // The launcher did not wait for it to finish leaving.
  if (has_ended_its_program(rank)) {
    return rank.exit_request ? from_exit(rank, *rank.exit_request)
                             : RankOutcome{RankStatus::kFinished, Cause::kNone, rank.last_progress, "finished"};
  }
  const Nanoseconds time = rank.observation.gone_at != 0 ? rank.observation.gone_at : rank.last_progress;
  return {RankStatus::kFailed, Cause::kKill, time,
          rank.observation.met_oom_killer ? "was killed" : "ended without a record"};
}

bool has_unanswered_launch(const RankState& rank) {
  return std::ranges::any_of(rank.queue.open(), [](const auto& entry) {
    return std::ranges::count(entry.second.calls, Match::kMatched, &TrackedCall::match) !=
           std::ssize(entry.second.calls);
  });
}

RankOutcome judge(const JobState& job, Rank number, const Situation& situation) {
  const RankState& rank = job.rank(number);
  if (rank.is_part_of_another && !rank.has_log) return {RankStatus::kFinished};
  if (!rank.is_fully_recorded()) return {};
  RankOutcome outcome = own_account(rank);
  const bool has_ended_badly = outcome.status != RankStatus::kRunning && outcome.cause != Cause::kNone;
  const bool failed_to_communicate = rank.failed_wait && rank.failed_wait->time <= outcome.time;
  // PyTorch's NCCL watchdog aborts the ranks that wait, not the one that they wait for.
  const bool aborted_on_timeout = outcome.cause == Cause::kSignal && rank.signal && rank.signal->code == SIGABRT &&
                                  (!unmatched_device_calls(job, number).empty() || has_unanswered_launch(rank));
  if (!has_ended_badly || !(failed_to_communicate || aborted_on_timeout || has_given_up_on_device(rank, outcome)))
    return outcome;
  // When all ranks are told to end, the slower ones see their connections break first.
  const Nanoseconds failure = failed_to_communicate ? rank.failed_wait->time : outcome.time;
  const bool was_told_to_end = outcome.cause == Cause::kSignal && rank.signal && asks_to_end(rank.signal->code) &&
                               failure + kSecond > outcome.time;
  if (is_due_to_interruption(situation, failure)) {
    outcome.status = RankStatus::kTerminated;
  } else if (!was_told_to_end) {
    outcome.status = RankStatus::kVictim;
  }
  return outcome;
}

// A server's follower waits for the next request in a broadcast or a receive.
bool is_idle_wait(const Wait& wait) {
  return std::ranges::all_of(wait.calls, [](const CallPtr& call) {
    return is_receive(call->op) || (traits(call->op).flow == Flow::kFromRoot && call->peer != call->index);
  });
}

// Ray and the inference servers end their idle workers by a signal, and then succeed themselves.
bool were_dismissed(const JobState& job, const Situation& situation, const std::vector<RankOutcome>& outcomes) {
  if (situation.stop != Stop::kJobEnded || situation.exit_status != 0) return false;
  for (Rank number = 0; number < job.size(); ++number) {
    const RankState& rank = job.rank(number);
    const RankOutcome& outcome = outcomes[static_cast<std::size_t>(number)];
    const bool was_ended = outcome.cause == Cause::kKill || outcome.status == RankStatus::kTerminated ||
                           (outcome.cause == Cause::kSignal && rank.signal && asks_to_end(rank.signal->code));
    const bool is_idle = std::ranges::all_of(rank.threads,
                                             [](const auto& entry) {
                                               return !entry.second.is_waiting || is_idle_wait(entry.second.wait);
                                             }) &&
                         (!rank.failed_wait || is_idle_wait(rank.failed_wait->wait));
    if (!(was_ended || outcome.status == RankStatus::kFinished || outcome.status == RankStatus::kVictim) || !is_idle ||
        rank.has(identity_flags::kRestartable) || rank.observation.met_oom_killer)
      return false;
  }
  const auto was_signalled = [](const RankOutcome& outcome) {
    return outcome.status != RankStatus::kVictim && (outcome.cause == Cause::kKill || outcome.cause == Cause::kSignal);
  };
  return std::ranges::any_of(outcomes, was_signalled);
}

bool is_cut_short(const RankState& rank, const RankOutcome& outcome) {
  if (outcome.status == RankStatus::kVictim) return true;
  const bool is_waiting = std::ranges::any_of(rank.threads, [](const auto& entry) { return entry.second.is_waiting; });
  if (outcome.status == RankStatus::kRunning) return is_waiting || has_unanswered_launch(rank);
  const bool was_ended = outcome.status == RankStatus::kTerminated || outcome.cause == Cause::kKill;
  return was_ended && rank.has(identity_flags::kJoined) && (is_waiting || rank.groups_in_use > 0);
}

}  // namespace

RankOutcome from_exception(const RankState& rank, const LifeEvent& exception) {
  if (exception.text == "KeyboardInterrupt") {
    return ended_by(rank, exception, RankStatus::kTerminated, Cause::kSignal, "was interrupted");
  }
  // Ranks that torchrun forks inherit its handler, which turns the signal into this.
  if (exception.text.starts_with("SignalException: Process ")) {
    return ended_by(rank, exception, RankStatus::kTerminated, Cause::kSignal, "was ended by the launcher");
  }
  // The log has the exception as Python prints it: the type, a colon and the text.
  const std::string line = first_line_of(exception.text);
  const std::size_t colon = line.find(':');
  RankOutcome outcome =
      ended_by(rank, exception, RankStatus::kFailed, Cause::kException, "raised " + line.substr(0, colon));
  if (colon != std::string::npos) outcome.error_text = line.substr(colon + 1);
  return outcome;
}

bool has_timed_out(const RankState& rank) {
  if (!rank.failed_wait || rank.failed_wait->wait.since + kSecond <= rank.failed_wait->time) return true;
  const auto says_so = [](const std::optional<LifeEvent>& error) {
    return error &&
           (error->text.find("imed out") != std::string::npos || error->text.find("imeout") != std::string::npos);
  };
  return says_so(rank.exception) || says_so(rank.exit_request) || says_so(rank.caught);
}

bool has_given_up_on_device(const RankState& rank, const RankOutcome& outcome) {
  constexpr Nanoseconds kShortestTimeout = kSecond;
  const CallPtr call = oldest_unfinished_call(rank);
  if (!call) return false;
  if (rank.abandonment && rank.abandonment->time <= outcome.time)
    return call->time + kShortestTimeout <= rank.abandonment->time;
  // A thread that communicates, and aborts the process, has reasons of its own.
  const bool is_by_watchdog = outcome.cause == Cause::kSignal && rank.signal && rank.signal->code == SIGABRT &&
                              rank.signal->thread != rank.observation.main_thread &&
                              !rank.threads.contains(rank.signal->thread) &&
                              rank.last_progress + kShortestTimeout <= outcome.time;
  const bool is_by_timed_wait = rank.exception && rank.exception->text.starts_with("DistBackendError");
  return call->time + kShortestTimeout <= outcome.time && (is_by_watchdog || is_by_timed_wait);
}

Calls unmatched_device_calls(const JobState& job, Rank rank) {
  Calls calls;
  if (!job.has_device_calls()) return calls;
  for (const GroupState* group : job.groups()) {
    if (!group->group.contains(rank)) continue;
    const auto add_own = [&](const Calls& arrived) {
      const auto own = std::ranges::lower_bound(arrived, group->group.index_of.at(rank), {}, &Call::index);
      const bool is_found = own != arrived.end() && (*own)->rank == rank && (*own)->has(call_flags::kOnDevice) &&
                            !(*own)->has(call_flags::kCaptured);
      if (is_found) calls.push_back(*own);
      return is_found;
    };
    if (add_own(group->collectives.first_broken())) continue;
    for (const auto& [sequence, arrived] : group->collectives.pending()) {
      if (add_own(arrived)) break;
    }
  }
  return calls;
}

std::vector<RankOutcome> judge_outcomes(const JobState& job, const Situation& situation) {
  std::vector<RankOutcome> outcomes;
  Ranks cut_short;
  for (Rank rank = 0; rank < job.size(); ++rank) {
    outcomes.push_back(judge(job, rank, situation));
    if (is_cut_short(job.rank(rank), outcomes.back())) cut_short.push_back(rank);
  }
  if (were_dismissed(job, situation, outcomes)) {
    for (RankOutcome& outcome : outcomes) {
      outcome.is_dismissed = outcome.status != RankStatus::kFinished;
      if (outcome.is_dismissed) outcome.status = RankStatus::kTerminated;
    }
    return outcomes;
  }
  // A scheduler, or Ctrl-C, ends all ranks alike. That is no rank's fault.
  const auto is_ended_from_outside = [&](Rank rank) {
    const RankOutcome& outcome = outcomes[static_cast<std::size_t>(rank)];
    const auto& signal = job.rank(rank).signal;
    return outcome.status == RankStatus::kFailed &&
           (outcome.cause == Cause::kKill || (outcome.cause == Cause::kSignal && signal && asks_to_end(signal->code)));
  };
  int ended_from_outside = 0;
  for (Rank rank = 0; rank < job.size(); ++rank) ended_from_outside += is_ended_from_outside(rank) ? 1 : 0;
  // MPICH's launcher answers one rank's death by killing the others, and lives to say so.
  constexpr int kSignalStatusBase = 128;
  const bool has_launcher_killed_the_rest = is_everyone_killed(outcomes) &&
                                            situation.exit_status.value_or(kSignalStatusBase) < kSignalStatusBase &&
                                            situation.exit_status != 0;
  const bool is_whole_job_ended = situation.stop == Stop::kInterrupted ||
                                  (ended_from_outside == job.size() && job.size() > 1 && !has_launcher_killed_the_rest);

  for (Rank rank = 0; rank < job.size(); ++rank) {
    RankOutcome& outcome = outcomes[static_cast<std::size_t>(rank)];
    const bool is_missed = cut_short.size() > 1 || (cut_short.size() == 1 && cut_short.front() != rank);
    const bool is_just_ended = situation.stop != Stop::kInterrupted || is_due_to_interruption(situation, outcome.time);
    if (is_whole_job_ended && is_just_ended && is_ended_from_outside(rank)) {
      outcome.status = RankStatus::kTerminated;
    } else if (outcome.status == RankStatus::kFinished && outcome.cause == Cause::kExit && is_missed &&
               !job.rank(rank).finalize) {
      outcome.status = RankStatus::kFailed;
    } else if (outcome.status == RankStatus::kFailed && outcome.cause == Cause::kKill && !is_missed &&
               situation.exit_status == 0) {
      // It replaced itself with another program, or left by a bare system call.
      outcome = {RankStatus::kFinished, Cause::kNone, outcome.time, "finished"};
    }
  }
  return outcomes;
}

}  // namespace oddrank
