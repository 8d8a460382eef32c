#include "aggregator/diagnose.h"

#include <fmt/core.h>

#include <algorithm>

#include "aggregator/checks/checks.h"

namespace oddrank {
namespace {

constexpr std::size_t kMaxMismatchFindings = 10;

std::vector<Mismatch> mismatches_in_order(const Evidence& evidence) {
  std::vector<Mismatch> all;
  for (const GroupState* group : evidence.world.groups()) {
    std::ranges::move(group->collectives.mismatches(), std::back_inserter(all));
    std::ranges::copy(evidence.graph.open_messages(*group).mismatches, std::back_inserter(all));
  }
  std::ranges::stable_sort(all, {}, &Mismatch::time);
  // A c10d call and the NCCL calls beneath it are one fault.
  std::vector<Mismatch> outer;
  Severity worst_in_c10d = Severity::kNote;
  for (Mismatch& mismatch : all) {
    const Severity severity = mismatch.difference.severity;
    if (mismatch.odd_call().group->api == Api::kC10d) worst_in_c10d = std::min(worst_in_c10d, severity);
    if (!mismatch.difference.sides.front().front()->parent || severity < worst_in_c10d)
      outer.push_back(std::move(mismatch));
  }
  return outer;
}

// Calls that a rank makes after it has failed, or has lost a peer, are its attempts to tidy up.
bool follows_failure(const Evidence& evidence, const Mismatch& mismatch) {
  return std::ranges::any_of(mismatch.difference.sides, [&](const Calls& side) {
    const Call& call = *side.front();
    const Fate& fate = evidence.fate(call.rank);
    const auto& failed_wait = evidence.world.rank(call.rank).failed_wait;
    return (fate.standing == Standing::kFailed && fate.time < call.time) ||
           (failed_wait && failed_wait->time < call.time);
  });
}

// NCCL plans the calls of a group together. Ranks that group them differently may finish, or may never do.
void harden_if_hung(const Evidence& evidence, Difference& difference) {
  const auto hangs = [&](const CallPtr& call) {
    return call->tag != 0 && call->progress == Progress::kStarted && evidence.graph.waited(call->rank) >= kSettlingTime;
  };
  const auto is_hung = [&](const Calls& side) { return std::ranges::any_of(side, hangs); };
  if (difference.aspect != Aspect::kGrouping || std::ranges::none_of(difference.sides, is_hung)) return;
  // A member that has not got as far is reason enough for the wait.
  const Call& call = *difference.sides.front().front();
  for (const Rank member : call.group->members) {
    if (evidence.graph.waited(member) < kSettlingTime) return;
  }
  difference.severity = Severity::kError;
  difference.prevents_completion = true;
}

struct MismatchFindings {
  std::vector<Finding> findings;
  std::optional<Nanoseconds> first_error;
  bool explains_hang = false;
};

MismatchFindings explain_mismatches(const Evidence& evidence) {
  MismatchFindings result;
  std::vector<Mismatch> reported;
  std::vector<std::size_t> other_groups;
  for (Mismatch& mismatch : mismatches_in_order(evidence)) {
    if (follows_failure(evidence, mismatch)) continue;
    const auto earlier = std::ranges::find_if(reported, [&](const Mismatch& first) {
      return !first.is_in_step() || first.is_repeated_by(mismatch.difference) ||
             first.difference.aspect == Aspect::kPurpose;
    });
    if (earlier != reported.end()) {
      other_groups[static_cast<std::size_t>(earlier - reported.begin())] +=
          earlier->is_repeated_by(mismatch.difference) ? 1 : 0;
      continue;
    }
    harden_if_hung(evidence, mismatch.difference);
    std::optional<Finding> finding = explain_mismatch(evidence, mismatch);
    if (!finding || (reported.size() >= kMaxMismatchFindings && result.first_error)) continue;
    if (finding->severity == Severity::kError) {
      result.first_error = result.first_error.value_or(mismatch.time());
      result.explains_hang |= !mismatch.is_in_step() || mismatch.difference.prevents_completion ||
                              mismatch.difference.aspect == Aspect::kPurpose;
    }
    result.findings.push_back(std::move(*finding));
    reported.push_back(std::move(mismatch));
    other_groups.push_back(0);
  }
  for (std::size_t index = 0; index < other_groups.size(); ++index) {
    if (other_groups[index] == 0) continue;
    result.findings[index].details.push_back(fmt::format("The same happened in {} other group{}.", other_groups[index],
                                                         other_groups[index] == 1 ? "" : "s"));
  }
  if (std::optional<TimedFinding> roster = find_roster_fault(evidence)) {
    if (roster->finding.severity == Severity::kError) {
      result.first_error = std::min(result.first_error.value_or(roster->time), roster->time);
      result.explains_hang = true;
    }
    result.findings.insert(result.findings.begin(), std::move(roster->finding));
  }
  return result;
}

// At most one of these is the reason why the job did not finish as it should.
std::optional<Finding> find_unfinished_business(const Evidence& evidence) {
  for (const auto check : {find_missing_collective, find_missing_message, find_deadlock, find_device_timeout,
                           find_stall, find_communication_failure}) {
    if (std::optional<Finding> finding = check(evidence)) return finding;
  }
  return std::nullopt;
}

// The errors that came after the cause are its consequences.
void put_first(Finding cause, std::vector<Finding>& findings) {
  const auto follows = [](const Finding& finding) {
    return finding.severity == Severity::kError || finding.kind == FindingKind::kStall;
  };
  if (const auto next = std::ranges::find_if(findings, follows); next != findings.end()) {
    cause.severity = std::min(cause.severity, next->severity);
    cause.consequences.push_back(next->call_number ? fmt::format("at call #{}, {}", *next->call_number, next->message)
                                                   : next->message);
    std::ranges::move(next->consequences, std::back_inserter(cause.consequences));
  }
  std::erase_if(findings, [&](const Finding& finding) {
    return follows(finding) || finding.group == cause.group || !cause.group;
  });
  findings.insert(findings.begin(), std::move(cause));
}

// `broke_at` is when the first mismatch or failure among the findings came about.
void add_silent_faults(const Evidence& evidence, std::optional<Nanoseconds> broke_at, std::vector<Finding>& findings) {
  const bool has_broken = std::ranges::count(findings, Severity::kError, &Finding::severity) != 0;
  const auto comes_first = [&](Nanoseconds time) { return !broke_at || time <= *broke_at; };
  std::optional<TimedFinding> sharding = find_sharding_divergence(evidence, has_broken);
  std::optional<CrossingFinding> crossing = find_crossing(evidence);
  const bool is_on_group_of_error = crossing && std::ranges::any_of(findings, [&](const Finding& finding) {
                                      return !finding.group || finding.group == crossing->finding.group;
                                    });
  if (sharding && comes_first(sharding->time) &&
      (!crossing || !crossing->leaves_ranks_out_of_step || sharding->time < crossing->time)) {
    broke_at = sharding->time;
    put_first(std::move(sharding->finding), findings);
  } else if (crossing && comes_first(crossing->time)) {
    const bool is_cause =
        crossing->finding.severity == Severity::kError || (crossing->leaves_ranks_out_of_step && is_on_group_of_error);
    if (is_cause) broke_at = crossing->time;
    is_cause ? put_first(std::move(crossing->finding), findings) : findings.push_back(std::move(crossing->finding));
  }

  // Wrong values follow from any of the above, and from each other.
  std::optional<TimedFinding> values = find_non_finite(evidence);
  std::optional<TimedFinding> replicas = find_replica_divergence(evidence, has_broken);
  if (replicas && (!values || replicas->time < values->time || replicas->finding.severity < values->finding.severity))
    values = std::move(replicas);
  if (values && (!broke_at || values->time < *broke_at)) findings.insert(findings.begin(), std::move(values->finding));
}

std::vector<Finding> find_all(const Evidence& evidence) {
  MismatchFindings mismatches = explain_mismatches(evidence);
  std::vector<Finding> findings = std::move(mismatches.findings);
  const std::optional<Rank> failed = first_failed_rank(evidence);
  const bool has_casualties = failed || std::ranges::count(evidence.fates, Standing::kVictim, &Fate::standing) != 0;
  const bool is_stopped_for_it = evidence.situation.stop == Stop::kCannotGoOn && evidence.graph.stuck_ranks().empty();
  const bool did_failure_come_first =
      failed && (!mismatches.first_error || evidence.fate(*failed).time < *mismatches.first_error);
  std::optional<Finding> lost_nodes = mismatches.explains_hang ? std::nullopt : find_lost_nodes(evidence);
  if (lost_nodes) {
    findings.insert(findings.begin(), std::move(*lost_nodes));
  } else if (did_failure_come_first) {
    findings.insert(findings.begin(), explain_rank_failure(evidence, *failed));
  } else if (mismatches.first_error && (mismatches.explains_hang || has_casualties || is_stopped_for_it)) {
    std::ranges::find(findings, Severity::kError, &Finding::severity)->consequences =
        describe_aftermath(evidence, {}, true);
  } else if (std::optional<Finding> finding = find_unfinished_business(evidence)) {
    findings.push_back(std::move(*finding));
  }
  const std::optional<Nanoseconds> broke_at =
      did_failure_come_first ? evidence.fate(*failed).time : mismatches.first_error;
  add_silent_faults(evidence, broke_at, findings);
  // Beside an error this would be the same bug again, or a distraction from it.
  if (std::ranges::count(findings, Severity::kError, &Finding::severity) == 0) {
    for (const auto check : {find_reliance_on_buffering, find_launch_order_risk, find_memory_imbalance,
                             find_uneven_recompilation, find_straggler}) {
      if (std::optional<Finding> finding = check(evidence)) findings.push_back(std::move(*finding));
    }
  }
  std::ranges::stable_sort(findings, {}, &Finding::severity);
  for (Finding& finding : findings) {
    trace_to_first_cause(evidence, finding);
    if (finding.step == 0U && !evidence.world.has_steps()) finding.step.reset();
  }
  const auto cause = std::ranges::find_if(findings, [](const Finding& finding) {
    return finding.severity == Severity::kError || finding.kind == FindingKind::kStall;
  });
  if (cause == findings.end()) return findings;
  trace_to_memory(evidence, *cause);
  if (auto progress = describe_device_progress(evidence)) cause->details.push_back(std::move(*progress));
  return findings;
}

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

Diagnosis diagnose(World& world, const Situation& situation, Symbolizer& symbolizer, Histories* histories) {
  const bool is_live = situation.stop == Stop::kStillRunning;
  world.accept_calls_before(is_live ? situation.now - std::min(situation.now, kSettlingTime) : ~Nanoseconds{0});
  world.catch_up_replay();
  SourceMap sources = source_map_of(world, symbolizer);
  const std::vector<Fate> fates = judge_fates(world, situation);
  const WaitGraph graph(world, fates, situation, &sources);
  const Evidence evidence{world, situation, fates, graph, sources, histories};
  Diagnosis diagnosis{find_all(evidence), {}, world.statistics(), summarise_devices(evidence)};

  // Other threads have had the whole timeout in which to end a cycle.
  const bool is_unexplained_stall = std::ranges::any_of(diagnosis.findings, [](const Finding& finding) {
    return finding.kind == FindingKind::kStall && finding.culprits.empty();
  });
  if (situation.stop == Stop::kHangTimeout && is_unexplained_stall) {
    const WaitGraph by_rank(world, fates, situation, nullptr);
    diagnosis.findings = find_all({world, situation, fates, by_rank, sources, histories});
  }
  diagnosis.coverage =
      assess_coverage(evidence, std::ranges::count(diagnosis.findings, Severity::kError, &Finding::severity) != 0);
  return diagnosis;
}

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
