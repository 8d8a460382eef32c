#include "aggregator/diagnose.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/mismatches.h"

namespace oddrank {
namespace {

void run_stage(Stage stage, const Evidence& evidence, std::vector<Finding>& findings) {
  for (const Check& check : kChecks) {
    if (check.stage != stage) continue;
    std::optional<Finding> finding = check.find(evidence);
    if (finding) findings.push_back(std::move(*finding));
    if (finding && stage == Stage::kUnfinished) return;
  }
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

// A call that left the ranks out of step comes before the error that it led to, unless `find_crossing` reports it.
void walk_back(const Evidence& evidence, std::optional<Nanoseconds>& broke_at, std::vector<Finding>& findings) {
  const auto breakage = std::ranges::find(findings, Severity::kError, &Finding::severity);
  std::optional<TimedFinding> stray = breakage != findings.end() ? find_stray_call(evidence, *breakage) : std::nullopt;
  if (!stray || (broke_at && *broke_at < stray->time)) return;
  const std::optional<CrossingFinding> crossing = find_crossing(evidence);
  if (crossing && crossing->finding.severity == Severity::kError && crossing->time <= stray->time) return;
  broke_at = stray->time - 1;
  put_first(std::move(stray->finding), findings);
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
  if (replicas && (!values || std::tie(replicas->finding.severity, replicas->time) <
                                  std::tie(values->finding.severity, values->time)))
    values = std::move(replicas);
  for (auto find_cause : {find_unsafe_buffer, find_reordered_tensors}) {
    std::optional<TimedFinding> cause = find_cause(evidence);
    if (!cause || has_broken) continue;
    if (values && values->finding.kind == FindingKind::kReplicaDivergence) {
      cause->finding.severity = std::min(cause->finding.severity, values->finding.severity);
      cause->finding.consequences.push_back(std::exchange(values, std::nullopt)->finding.message);
    }
    findings.push_back(std::move(cause->finding));
  }
  if (values && (!broke_at || values->time < *broke_at)) findings.insert(findings.begin(), std::move(values->finding));
}

std::vector<Finding> find_all(const Evidence& evidence) {
  const std::optional<Rank> failed = first_failed_rank(evidence);
  const bool has_own_cause = failed && evidence.outcome(*failed).cause == Cause::kException;
  if (std::optional<Finding> start = has_own_cause ? std::nullopt : find_bad_start(evidence))
    return {std::move(*start)};
  if (evidence.job.is_pairing_in_doubt())
    return has_own_cause ? std::vector{explain_rank_failure(evidence, *failed)} : std::vector<Finding>{};

  MismatchFindings mismatches = explain_mismatches(evidence);
  std::vector<Finding> findings = std::move(mismatches.findings);
  const bool has_casualties =
      failed || std::ranges::count(evidence.outcomes, RankStatus::kVictim, &RankOutcome::status) != 0;
  const bool is_stopped_for_it = evidence.situation.stop == Stop::kCannotGoOn && evidence.graph.stuck_ranks().empty();
  const bool did_failure_come_first =
      failed && (!mismatches.first_error || evidence.outcome(*failed).time < *mismatches.first_error);
  std::optional<Finding> lost_nodes = mismatches.explains_hang ? std::nullopt : find_lost_nodes(evidence);
  if (lost_nodes) {
    findings.insert(findings.begin(), std::move(*lost_nodes));
  } else if (did_failure_come_first) {
    findings.insert(findings.begin(), explain_rank_failure(evidence, *failed));
  } else if (mismatches.first_error && (mismatches.explains_hang || has_casualties || is_stopped_for_it)) {
    std::ranges::find(findings, Severity::kError, &Finding::severity)->consequences =
        describe_consequences(evidence, {}, true);
  } else {
    run_stage(Stage::kUnfinished, evidence, findings);
  }
  std::optional<Nanoseconds> broke_at =
      did_failure_come_first ? evidence.outcome(*failed).time : mismatches.first_error;
  walk_back(evidence, broke_at, findings);
  add_silent_faults(evidence, broke_at, findings);
  // Beside an error, advice would be the same bug again, or a distraction from it.
  if (std::ranges::count(findings, Severity::kError, &Finding::severity) == 0)
    run_stage(Stage::kAdvice, evidence, findings);
  std::ranges::stable_sort(findings, {}, &Finding::severity);
  for (Finding& finding : findings) trace_to_first_cause(evidence, finding);
  const auto cause = std::ranges::find_if(findings, [](const Finding& finding) {
    return finding.severity == Severity::kError || finding.kind == FindingKind::kStall;
  });
  if (cause != findings.end()) {
    trace_to_memory(evidence, *cause);
    if (cause->severity == Severity::kError) trace_to_recomputation(evidence, *cause);
    trace_to_exception(evidence, *cause);
    if (auto progress = describe_device_progress(evidence)) cause->details.push_back(std::move(*progress));
  }
  for (Finding& finding : findings) {
    trace_to_parting(evidence, finding);
    if (finding.step == 0U && !evidence.job.has_steps()) finding.step.reset();
  }
  return findings;
}

}  // namespace

Diagnosis diagnose(JobState& job, const Situation& situation, Symbolizer& symbolizer, Histories* histories,
                   const std::vector<std::string>& libraries) {
  const bool is_live = situation.stop == Stop::kStillRunning;
  job.accept_calls_before(is_live ? situation.now - std::min(situation.now, kSettlingTime) : ~Nanoseconds{0});
  job.catch_up();
  // What the user calls a library changes which lines are shown, but not which threads may still act.
  SourceMap for_threads = source_map_of(job, symbolizer);
  SourceMap sources = source_map_of(job, symbolizer, libraries);
  const std::vector<RankOutcome> outcomes = judge_outcomes(job, situation);
  const WaitGraph graph(job, outcomes, situation, &for_threads);
  const Evidence evidence{job, situation, outcomes, graph, sources, histories};
  Diagnosis diagnosis{find_all(evidence), {}, job.statistics(), summarise_devices(evidence)};

  // Other threads have had the whole timeout in which to end a cycle.
  const bool is_unexplained_stall = std::ranges::any_of(diagnosis.findings, [](const Finding& finding) {
    return finding.kind == FindingKind::kStall && finding.culprits.empty();
  });
  if (situation.stop == Stop::kHangTimeout && is_unexplained_stall && situation.standstill == 0) {
    const WaitGraph by_rank(job, outcomes, situation, nullptr);
    diagnosis.findings = find_all({job, situation, outcomes, by_rank, sources, histories});
  }
  diagnosis.coverage =
      assess_coverage(evidence, std::ranges::count(diagnosis.findings, Severity::kError, &Finding::severity) != 0);
  return diagnosis;
}

}  // namespace oddrank
