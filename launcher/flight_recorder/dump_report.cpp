// Makes the report on a set of dumps. A dump may be older than its peers, so findings get lower severities and caveats.
#include "launcher/flight_recorder/dump_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/flight_recorder/replay.h"
#include "tracer/reader/notation.h"

namespace oddrank::flight {
namespace {

void adapt(const ImportedJob& job, Finding& finding) {
  // Nothing says what became of the ranks.
  finding.consequences.clear();
  if (rests_on_absence(finding) && finding.severity == Severity::kError) {
    finding.details.emplace_back("This holds if the dumps were written after the job had hung or ended.");
    if (job.are_messages_in_doubt && !finding.call_number) finding.severity = Severity::kNote;
  }
  if (finding.kind != FindingKind::kStall) return;
  finding.severity = Severity::kNote;
  finding.hint = "a rank that has crashed, or is stuck in its own code, often writes no dump. See its output.";
  if (finding.culprits.empty())
    finding.hint = "the dumps do not show why. Look at the network, and at the ranks' output.";
}

// NCCL takes calls without blocking, so ranks that deadlock on two groups may well have queued each other's calls.
std::optional<Finding> find_crossed_queues(const ImportedJob& job) {
  const auto uses_several_groups = [](const ImportedRank& rank) {
    std::set<std::uint32_t> groups;
    for (const ImportedCall& call : rank.calls) {
      if (call.state == State::kUnfinished && !call.entry->is_message) groups.insert(call.group);
    }
    return groups.size() > 1;
  };
  if (std::ranges::none_of(job.ranks, uses_several_groups)) return std::nullopt;
  for (Finding& finding : replay(job, Extent::kUpToFirstUnfinished).findings) {
    if (finding.kind != FindingKind::kDeadlock) continue;
    finding.severity = Severity::kWarning;
    finding.details.emplace_back(
        "Each has queued the other call behind this one. Unless the calls were asynchronous, none of them can run.");
    return std::move(finding);
  }
  return std::nullopt;
}

void describe_coverage(const ImportedJob& job, const std::map<Rank, std::string>& unreadable, Coverage& coverage) {
  const auto report = [&](std::string_view sentence, auto is_affected) {
    Ranks ranks;
    for (Rank rank = 0; rank < job.size(); ++rank) {
      if (is_affected(rank, job.rank(rank))) ranks.push_back(rank);
    }
    if (!ranks.empty()) coverage.add_gap(fmt::format(fmt::runtime(sentence), name_ranks(ranks)));
  };
  report("there is no dump of {}",
         [&](Rank rank, const ImportedRank& own) { return !own.dump && !unreadable.contains(rank); });
  std::map<std::string, Ranks> defects;
  for (const auto& [rank, reason] : unreadable) defects["cannot be read: " + reason].push_back(rank);
  for (Rank rank = 0; rank < job.size(); ++rank) {
    const Dump* dump = job.rank(rank).dump;
    if (dump != nullptr && !dump->damage.empty())
      defects["was read as far as it is intact: " + dump->damage].push_back(rank);
  }
  for (const auto& [defect, ranks] : defects)
    coverage.add_gap(fmt::format("the dump of {} {}", name_ranks(ranks), defect));
  report("the dump of {} lacks calls that peers have completed, so it may have been written earlier than theirs",
         [](Rank, const ImportedRank& own) { return own.is_behind; });
  report(
      "the oldest calls of {} are not in the dumps, and were not compared. TORCH_FR_BUFFER_SIZE says how many are kept",
      [](Rank, const ImportedRank& own) { return own.dump && own.dump->has_wrapped; });
  // Such a call may have timed out, for want of a member that never used the group.
  report("the last call of {} may have failed, and the dumps do not list its group's members",
         [&](Rank, const ImportedRank& own) {
           return !own.calls.empty() && own.calls.back().state == State::kRetired &&
                  job.groups[own.calls.back().group].is_inferred;
         });
  if (job.groups.empty())
    coverage.add_gap("the dumps hold no call. Set TORCH_FR_BUFFER_SIZE, and dump the backend that the job uses");
  if (std::ranges::any_of(job.groups, &ImportedGroup::is_inferred))
    coverage.notes.emplace_back(
        "the dumps do not list the groups' members, so each is taken to be the ranks that used it");
  coverage.notes.emplace_back(
      "these are Flight Recorder dumps: roots, reduce ops, tags, the splits of all_to_all and the ranks' ends are not "
      "in them");
}

}  // namespace

Report report_on(const DumpSet& dumps, const std::map<Rank, std::string>& unreadable) {
  ImportedJob job = assemble_job(dumps, unreadable.empty() ? 0 : unreadable.rbegin()->first + 1);
  find_counterparts(job);
  Diagnosis diagnosis = replay(job, Extent::kEveryCall);
  Report report{.job = {.ranks = job.size(), .attempts = 1, .stop = Stop::kJobEnded},
                .findings = std::move(diagnosis.findings),
                .statistics = {diagnosis.statistics.collectives, job.messages}};
  // The times come from the clocks of different hosts.
  std::erase_if(report.findings, [](const Finding& finding) { return finding.kind == FindingKind::kStraggler; });
  if (report.count(Severity::kError) == 0) {
    if (std::optional<Finding> crossed = find_crossed_queues(job)) report.findings.push_back(std::move(*crossed));
  }
  for (Finding& finding : report.findings) adapt(job, finding);
  std::ranges::stable_sort(report.findings, {}, &Finding::severity);
  // After a fault, calls that never complete go without saying.
  const bool has_fault = report.count(Severity::kError) != 0;
  report.coverage = job.coverage;
  if (!job.unfinished.empty() && !has_fault) {
    report.coverage.add_gap(
        fmt::format("the last calls of {} had not been seen to complete when the dumps were written",
                    name_ranks({job.unfinished.begin(), job.unfinished.end()})));
  }
  if (dumps.has_dropped_entries())
    report.coverage.add_gap("the dumps hold more than four million calls, and only the newest of each rank were read");
  describe_coverage(job, unreadable, report.coverage);
  return report;
}

}  // namespace oddrank::flight
