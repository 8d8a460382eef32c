#include "aggregator/liveness.h"

#include <algorithm>
#include <set>

#include "aggregator/checks/checks.h"
#include "aggregator/mismatches.h"

namespace oddrank {
namespace {

bool has_waited_for(const World& world, Nanoseconds now, Nanoseconds duration) {
  for (Rank rank = 0; rank < world.size(); ++rank) {
    const RankState& state = world.rank(rank);
    if (state.has_log && !state.observation.is_gone && state.last_progress + duration <= now) return true;
  }
  return false;
}

// A launcher that restarts the job is left to do so.
bool will_be_restarted(const World& world, const std::vector<Fate>& fates) {
  for (Rank rank = 0; rank < world.size(); ++rank) {
    const Fate& fate = fates[static_cast<std::size_t>(rank)];
    if (world.rank(rank).has(identity_flags::kRestartable) && fate.cause != Cause::kNone) return true;
  }
  return false;
}

// After a mismatch a library may hang in calls that, by the logs, fit together. Returns how long the job must have
// been at rest before it is stopped for that, or nothing.
std::optional<Nanoseconds> time_to_freeze(const Evidence& evidence, Nanoseconds patience) {
  bool may_give_up = false;
  bool is_any_alive = false;
  for (Rank rank = 0; rank < evidence.world.size(); ++rank) {
    if (evidence.graph.has_left(rank)) continue;
    if (evidence.graph.waited(rank) < kLongSettlingTime) return std::nullopt;
    const Blockage& blockage = evidence.graph.blockages(rank).front();
    if (blockage.may_end_by_itself && std::ranges::none_of(blockage.launches, &DeviceGraph::Node::is_running))
      return std::nullopt;
    may_give_up |= blockage.may_end_by_itself;
    is_any_alive |= !evidence.world.rank(rank).observation.is_gone;
  }
  if (!is_any_alive || !explain_mismatches(evidence).first_error) return std::nullopt;
  return may_give_up ? patience : kLongSettlingTime;
}

bool has_rested(const World& world, const Ranks& ranks, Nanoseconds now, Nanoseconds duration) {
  return std::ranges::all_of(ranks, [&](Rank rank) { return world.rank(rank).last_progress + duration <= now; });
}

// Whether the ranks that the graph finds stuck have been so for long enough to be sure.
bool has_settled(const Evidence& evidence, const Ranks& stuck) {
  const auto is_at_rest = [&](Rank rank) {
    const RankState& state = evidence.world.rank(rank);
    return evidence.graph.is_stuck(rank) || state.observation.is_gone || !evidence.graph.blockages(rank).empty() ||
           state.finalize;
  };
  const bool is_all_at_rest = std::ssize(evidence.ranks_where(is_at_rest)) == evidence.world.size();
  bool is_certain = true;
  // A peer that has only just come may be about to end a wait that was put down to another.
  std::set<const Group*> must_rest;
  for (const Rank rank : stuck) {
    for (const Need* need : evidence.graph.unmet_needs(rank)) {
      is_certain &= need->is_certain;
      if (need->is_inferred) must_rest.insert(need->call->group);
    }
  }
  const Nanoseconds needed =
      is_certain && (is_all_at_rest || find_deadlock(evidence)) ? kSettlingTime : kLongSettlingTime;
  return !stuck.empty() &&
         std::ranges::all_of(stuck, [&](Rank rank) { return evidence.graph.waited(rank) >= needed; }) &&
         std::ranges::all_of(must_rest, [&](const Group* group) {
           return has_rested(evidence.world, group->members, evidence.situation.now, needed);
         });
}

Ranks living_ranks_where(const Evidence& evidence, bool is_doomed) {
  return evidence.ranks_where([&](Rank rank) {
    const RankState& state = evidence.world.rank(rank);
    return state.has_log && !state.observation.is_gone && evidence.graph.is_stuck(rank) &&
           evidence.graph.is_doomed(rank) == is_doomed;
  });
}

// Ranks that are only likely to be stuck, as in ncclCommDestroy, do not put off the stop for those that surely are.
bool is_blocked_for_good(const Evidence& evidence) {
  const Ranks blocked = living_ranks_where(evidence, false);
  if (blocked.empty() || has_settled(evidence, blocked)) return !blocked.empty();
  if (!evidence.world.has_nccl_calls()) return false;
  const WaitGraph certain(evidence.world, evidence.fates, evidence.situation, &evidence.sources,
                          WaitGraph::Inferences::kOnlyCertain);
  const Evidence narrower{evidence.world, evidence.situation, evidence.fates, certain, evidence.sources};
  return has_settled(narrower, living_ranks_where(narrower, false));
}

}  // namespace

Outlook assess(World& world, Nanoseconds now, Symbolizer& symbolizer, Nanoseconds patience) {
  Outlook outlook;
  constexpr Nanoseconds kShortestWait = 100 * kMillisecond;
  if (!has_waited_for(world, now, kShortestWait)) return outlook;
  world.accept_calls_before(now - std::min(now, kSettlingTime));
  const Situation situation{Stop::kStillRunning, now};
  const std::vector<Fate> fates = judge_fates(world, situation);
  SourceMap sources = source_map_of(world, symbolizer);
  const WaitGraph graph(world, fates, situation, &sources);
  const WaitGraph by_rank(world, fates, situation, nullptr);
  for (Rank rank = 0; rank < world.size(); ++rank) {
    const RankState& state = world.rank(rank);
    if (!state.has_log || state.observation.is_gone) continue;
    outlook.longest_wait = std::max(outlook.longest_wait, graph.waited(rank));
    if (!graph.is_waiting(rank)) outlook.busy_ranks.push_back(rank);
    const bool may_be_stuck =
        by_rank.is_stuck(rank) && !by_rank.is_doomed(rank) && by_rank.waited(rank) >= kSettlingTime;
    if (may_be_stuck && state.has(identity_flags::kThreaded)) outlook.ranks_to_sample.push_back(rank);
  }
  if (will_be_restarted(world, fates)) return outlook;
  const Evidence evidence{world, situation, fates, graph, sources};
  outlook.cannot_go_on = is_blocked_for_good(evidence);
  if (outlook.cannot_go_on) return outlook;

  // Their hosts could still give up on the device, as programs that poll do.
  const Ranks doomed = living_ranks_where(evidence, true);
  const std::optional<Nanoseconds> freeze = time_to_freeze(evidence, patience);
  outlook.is_doomed = freeze || has_settled(evidence, doomed);
  outlook.cannot_go_on = (freeze && has_rested(world, evidence.ranks_where([](Rank) { return true; }), now, *freeze)) ||
                         (outlook.is_doomed && !doomed.empty() && has_rested(world, doomed, now, patience));
  return outlook;
}

}  // namespace oddrank
