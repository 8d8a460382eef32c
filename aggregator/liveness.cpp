#include "aggregator/liveness.h"

#include <algorithm>
#include <set>

#include "aggregator/checks/checks.h"
#include "aggregator/mismatches.h"
#include "aggregator/waits/busy_threads.h"

namespace oddrank {
namespace {

bool has_waited_for(const JobState& job, Nanoseconds now, Nanoseconds duration) {
  for (Rank rank = 0; rank < job.size(); ++rank) {
    const RankState& state = job.rank(rank);
    if (state.has_log && !state.observation.is_gone && !state.left_world && state.last_progress + duration <= now)
      return true;
  }
  return false;
}

// A launcher that restarts the job is left to do so.
bool will_be_restarted(const JobState& job, const std::vector<RankOutcome>& outcomes) {
  for (Rank rank = 0; rank < job.size(); ++rank) {
    const RankOutcome& outcome = outcomes[static_cast<std::size_t>(rank)];
    if (job.rank(rank).has(identity_flags::kRestartable) && outcome.cause != Cause::kNone) return true;
  }
  return false;
}

enum class Freeze : std::uint8_t { kNone, kHostsMayGiveUp, kForGood };

// After a mismatch a library may hang in calls that, by the logs, fit together.
Freeze find_freeze(const Evidence& evidence) {
  bool may_give_up = false;
  bool is_any_alive = false;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    if (evidence.graph.has_left(rank)) continue;
    if (evidence.graph.waited(rank) < kLongSettlingTime) return Freeze::kNone;
    const BlockedThread& blocked = evidence.graph.blocked_threads(rank).front();
    if (blocked.may_end_by_itself && std::ranges::none_of(blocked.launches, &DeviceGraph::Node::is_running))
      return Freeze::kNone;
    may_give_up |= blocked.may_end_by_itself;
    is_any_alive |= !evidence.job.rank(rank).observation.is_gone;
  }
  if (!is_any_alive || !explain_mismatches(evidence).first_error) return Freeze::kNone;
  return may_give_up ? Freeze::kHostsMayGiveUp : Freeze::kForGood;
}

bool has_rested(const JobState& job, const Ranks& ranks, Nanoseconds now, Nanoseconds duration) {
  return std::ranges::all_of(ranks, [&](Rank rank) { return job.rank(rank).last_progress + duration <= now; });
}

// Whether the ranks that the graph finds stuck have been so for long enough to be sure.
bool has_settled(const Evidence& evidence, const Ranks& stuck, Nanoseconds settling) {
  const auto is_at_rest = [&](Rank rank) {
    const RankState& state = evidence.job.rank(rank);
    return evidence.graph.is_stuck(rank) || state.observation.is_gone ||
           !evidence.graph.blocked_threads(rank).empty() || state.finalize;
  };
  const bool is_all_at_rest = std::ssize(evidence.ranks_where(is_at_rest)) == evidence.job.size();
  bool is_certain = true;
  // A peer that has only just come may be about to end a wait that was put down to another.
  std::set<const Group*> must_rest;
  for (const Rank rank : stuck) {
    for (const WaitEdge* edge : evidence.graph.unmet_edges(rank)) {
      is_certain &= edge->is_certain;
      if (edge->is_inferred) must_rest.insert(edge->call->group);
    }
  }
  const Nanoseconds needed =
      is_certain && (is_all_at_rest || find_deadlock(evidence)) ? settling : std::max(settling, kLongSettlingTime);
  return !stuck.empty() &&
         std::ranges::all_of(stuck, [&](Rank rank) { return evidence.graph.waited(rank) >= needed; }) &&
         std::ranges::all_of(must_rest, [&](const Group* group) {
           return has_rested(evidence.job, group->members, evidence.situation.now, needed);
         });
}

Ranks living_ranks_where(const Evidence& evidence, bool has_stuck_device) {
  return evidence.ranks_where([&](Rank rank) {
    const RankState& state = evidence.job.rank(rank);
    return state.has_log && !state.observation.is_gone && evidence.graph.is_stuck(rank) &&
           evidence.graph.has_stuck_device(rank) == has_stuck_device;
  });
}

// Ranks that are only likely to be stuck, as in ncclCommDestroy, do not put off the stop for those that surely are.
Ranks find_blocked_ranks(const Evidence& evidence, Nanoseconds settling) {
  Ranks blocked = living_ranks_where(evidence, false);
  if (blocked.empty() || has_settled(evidence, blocked, settling)) return blocked;
  if (!evidence.job.has_nccl_calls()) return {};
  const WaitGraph certain(evidence.job, evidence.outcomes, evidence.situation, &evidence.sources,
                          WaitGraph::Inferences::kOnlyCertain);
  const Evidence narrower{evidence.job, evidence.situation, evidence.outcomes, certain, evidence.sources};
  blocked = living_ranks_where(narrower, false);
  return has_settled(narrower, blocked, settling) ? blocked : Ranks{};
}

Nanoseconds last_progress_of(const JobState& job, const Ranks& ranks) {
  Nanoseconds last = 0;
  for (const Rank rank : ranks) last = std::max(last, job.rank(rank).last_progress);
  return last;
}

// When the first of the calls that the rank waits for gives up, if the log says.
std::optional<Nanoseconds> deadline_of(const Evidence& evidence, Rank rank) {
  const auto& timeouts = evidence.job.rank(rank).timeouts;
  std::optional<Nanoseconds> first;
  for (const BlockedThread& blocked : evidence.graph.blocked_threads(rank)) {
    for (const CallPtr& call : blocked.wait.calls) {
      const auto timeout = timeouts.find(outermost(*call).group);
      if (timeout == timeouts.end()) continue;
      const Nanoseconds deadline = std::max(call->time, blocked.wait.since) + timeout->second;
      first = std::min(first.value_or(deadline), deadline);
    }
  }
  return first;
}

std::optional<Doubt> find_doubt(const Evidence& evidence, const Ranks& stuck, Nanoseconds patience) {
  const Nanoseconds since = last_progress_of(evidence.job, stuck);
  Doubt timeouts{Doubt::Kind::kTimeout, {}, since};
  Doubt threads{Doubt::Kind::kThread, {}, since};
  for (const Rank rank : stuck) {
    if (has_unknown_thread(evidence.job.rank(rank), evidence.sources)) threads.ranks.push_back(rank);
    const std::optional<Nanoseconds> deadline = deadline_of(evidence, rank);
    if (!deadline || *deadline > since + patience) continue;
    timeouts.ranks.push_back(rank);
    // A timeout that is due at the very end of the patience still gets the time to fire.
    const Nanoseconds fired = *deadline + kLongSettlingTime;
    timeouts.unchanged_since = std::max(timeouts.unchanged_since, fired - std::min(fired, patience));
  }
  if (!timeouts.ranks.empty()) return timeouts;
  return threads.ranks.empty() ? std::nullopt : std::optional(threads);
}

}  // namespace

Liveness assess(JobState& job, Nanoseconds now, Symbolizer& symbolizer, WaitingTimes times) {
  Liveness liveness;
  constexpr Nanoseconds kShortestWait = 100 * kMillisecond;
  if (!has_waited_for(job, now, kShortestWait)) return liveness;
  job.accept_calls_before(now - std::min(now, times.settling));
  const Situation situation{Stop::kStillRunning, now};
  const std::vector<RankOutcome> outcomes = judge_outcomes(job, situation);
  SourceMap sources = source_map_of(job, symbolizer);
  const WaitGraph graph(job, outcomes, situation, &sources);
  const WaitGraph by_rank(job, outcomes, situation, nullptr);
  for (Rank rank = 0; rank < job.size(); ++rank) {
    const RankState& state = job.rank(rank);
    if (!state.has_log || state.observation.is_gone || state.left_world) continue;
    liveness.longest_wait = std::max(liveness.longest_wait, graph.waited(rank));
    if (!graph.is_waiting(rank)) liveness.busy_ranks.push_back(rank);
    const bool may_be_stuck =
        by_rank.is_stuck(rank) && !by_rank.has_stuck_device(rank) && by_rank.waited(rank) >= times.settling;
    if (may_be_stuck && state.has(identity_flags::kThreaded)) liveness.ranks_to_sample.push_back(rank);
  }
  if (will_be_restarted(job, outcomes) || job.is_pairing_in_doubt()) return liveness;
  const Evidence evidence{job, situation, outcomes, graph, sources};
  Ranks stuck = find_blocked_ranks(evidence, times.settling);
  const Freeze freeze = stuck.empty() ? find_freeze(evidence) : Freeze::kNone;
  const Ranks everyone = evidence.ranks_where([](Rank) { return true; });
  if (freeze == Freeze::kForGood && has_rested(job, everyone, now, kLongSettlingTime)) stuck = everyone;
  if (!stuck.empty()) {
    liveness.doubt = find_doubt(evidence, stuck, times.patience);
    liveness.cannot_go_on = !liveness.doubt;
    return liveness;
  }
  // The hosts of these ranks could still give up on their devices, as programs that poll do.
  Ranks polling = living_ranks_where(evidence, true);
  if (!has_settled(evidence, polling, times.settling)) polling = freeze == Freeze::kHostsMayGiveUp ? everyone : Ranks{};
  if (!polling.empty()) liveness.doubt = Doubt{Doubt::Kind::kDevice, polling, last_progress_of(job, polling)};
  return liveness;
}

}  // namespace oddrank
