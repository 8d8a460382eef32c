#include "launcher/analysis.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <list>

#include "aggregator/diagnose.h"
#include "launcher/console.h"
#include "launcher/import/flight_recorder.h"
#include "launcher/log_timeline.h"
#include "launcher/rank_process.h"
#include "tracer/log/clock.h"

namespace oddrank {
namespace {

// Empty if the file has been edited since the run, because the line would be another.
std::string source_line(const Frame& frame, Nanoseconds run_started_unix) {
  constexpr off_t kLargestSource = 16 << 20;
  constexpr std::size_t kLongestLine = 120;
  struct stat status {};
  if (stat(frame.file.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > kLargestSource ||
      static_cast<Nanoseconds>(status.st_mtim.tv_sec) * kSecond + static_cast<Nanoseconds>(status.st_mtim.tv_nsec) >
          run_started_unix) {
    return "";
  }
  std::ifstream stream(frame.file);
  std::string line;
  for (int number = 0; number < frame.line; ++number) {
    if (!std::getline(stream, line)) return "";
  }
  line.erase(line.find_last_not_of(" \t\r") + 1);
  line.erase(0, line.find_first_not_of(" \t"));
  return line.size() > kLongestLine ? line.substr(0, kLongestLine) + " ..." : line;
}

void add_note(Coverage& coverage, const std::string& note) {
  if (std::ranges::count(coverage.notes, note) == 0) coverage.notes.push_back(note);
}

void add_sources(Finding& finding, const Attempt& attempt, const DwarfSymbolizer& symbolizer, Coverage& coverage) {
  const Nanoseconds started = attempt.logs.begin()->second.reader.header().created_unix;
  for (Location& location : finding.locations) {
    const Frame* frame = location.focused();
    if (frame == nullptr) continue;
    if (frame->file.empty()) {
      add_note(coverage, symbolizer.explain_missing_lines(frame->binary));
    } else {
      location.source = source_line(*frame, started);
    }
  }
}

// Reads a rank's operators again when a check asks for them. They are large, so only the latest few are kept.
class StoredHistories final : public Histories {
 public:
  StoredHistories(const Attempt& attempt, Nanoseconds cutoff) : attempt_(attempt), cutoff_(cutoff) {}

  const OperatorTrace* of(Rank rank) override {
    constexpr std::size_t kKept = 2;
    if (!attempt_.logs.contains(rank) || attempt_.world.statistics().operators == 0) return nullptr;
    const auto known = std::ranges::find(traces_, rank, &std::pair<Rank, OperatorTrace>::first);
    if (known != traces_.end()) {
      traces_.splice(traces_.end(), traces_, known);
      return &traces_.back().second;
    }
    if (traces_.size() == kKept) traces_.pop_front();
    OperatorTrace& trace = traces_.emplace_back(std::piecewise_construct, std::tuple(rank), std::tuple()).second;
    for (const format::Lane lane : {format::Lane::kDefinitions, format::Lane::kActivity}) {
      scan_lane(attempt_.logs.at(rank).reader.rewound(), lane, [&](Event&& event) {
        if (event.time <= cutoff_) trace.add(std::move(event));
      });
    }
    return &trace;
  }

  std::string source_of(const Frame& frame) override {
    return source_line(frame, attempt_.logs.begin()->second.reader.header().created_unix);
  }

 private:
  const Attempt& attempt_;
  Nanoseconds cutoff_;
  std::list<std::pair<Rank, OperatorTrace>> traces_;
};

bool has_joined(const Attempt& attempt) {
  return std::ranges::any_of(
      attempt.logs, [&](const auto& entry) { return attempt.world.rank(entry.first).has(identity_flags::kJoined); });
}

std::string explain_empty_run(const JobRecord& job) {
  const auto hides_injection = [](const std::string& word) { return word == "-I" || word == "-E" || word == "-S"; };
  const bool is_python = !job.command.empty() && job.command.front().find("python") != std::string::npos;
  if (is_python && job.command.size() > 1 && hides_injection(job.command[1])) {
    return fmt::format("Python's option {} keeps oddrank out of the process", job.command[1]);
  }
  return "no process called MPI_Init, init_process_group or ncclCommInitRank. If one did, it was out of reach: on "
         "another host, linked "
         "statically, "
         "run with python -I, -E or -S, or started without LD_PRELOAD and PYTHONPATH";
}

void add_run_coverage(LogSet& logs, const JobRecord& job, Report& report) {
  for (const std::string& problem : logs.problems()) report.coverage.add_gap(problem);
  for (const auto& [name, observation] : job.observations) {
    if (!logs.has_seen(name)) report.coverage.add_gap(fmt::format("the log {} has been removed", name));
  }
  if (logs.attempts().empty() && report.coverage.is_complete) report.coverage.add_gap(explain_empty_run(job));

  if (job.situation.stop == Stop::kInterrupted) report.coverage.is_complete = false;
}

}  // namespace

Report build_report(LogSet& logs, const JobRecord& job, const RunFolder& folder, DwarfSymbolizer& symbolizer) {
  Report report{{job.command, job.directory, 0, static_cast<int>(logs.attempts().size()), job.situation.exit_status,
                 job.situation.stop},
                folder.path()};
  const bool has_any_joined = std::ranges::any_of(logs.attempts(), has_joined);
  int number = 0;
  for (Attempt& attempt : logs.attempts()) {
    ++number;
    Situation situation = job.situation;
    const bool is_over =
        std::ranges::all_of(attempt.logs, [](const auto& entry) { return entry.second.observation.is_gone; });
    if (is_over && situation.stop != Stop::kInterrupted) situation.stop = Stop::kJobEnded;
    StoredHistories histories(attempt, job.situation.stop == Stop::kJobEnded ? LogSet::kNoLimit : job.situation.now);
    Diagnosis diagnosis =
        diagnose(attempt.world, situation, symbolizer, situation.stop != Stop::kStillRunning ? &histories : nullptr);
    // A worker that only starts the real ranks has nothing to add.
    if (has_any_joined && !has_joined(attempt) && diagnosis.findings.empty()) continue;
    report.job.ranks = std::max(report.job.ranks, attempt.world.size());
    report.statistics.collectives += diagnosis.statistics.collectives;
    report.statistics.messages += diagnosis.statistics.messages;
    report.statistics.operators += diagnosis.statistics.operators;
    report.coverage.is_complete &= diagnosis.coverage.is_complete;
    for (const std::string& note : diagnosis.coverage.notes) {
      add_note(report.coverage, report.job.attempts > 1 ? fmt::format("in attempt {}, {}", number, note) : note);
    }
    for (DeviceSummary& device : diagnosis.devices) report.devices.emplace_back(std::move(device)).attempt = number;
    for (Finding& finding : diagnosis.findings) {
      finding.attempt = number;
      add_sources(finding, attempt, symbolizer, report.coverage);
      report.findings.push_back(std::move(finding));
    }
  }
  std::ranges::stable_sort(report.findings, {}, &Finding::severity);
  add_run_coverage(logs, job, report);
  return report;
}

Report analyze_folder(const RunFolder& folder) {
  const std::optional<JobRecord> stored = JobRecord::read(folder.job_file());
  JobRecord job = stored.value_or(JobRecord{});
  const bool was_cut_short = job.situation.stop != Stop::kStillRunning && job.situation.stop != Stop::kJobEnded;
  const Nanoseconds cutoff = was_cut_short ? job.situation.now : LogSet::kNoLimit;
  LogSet logs(folder.logs());
  logs.discover(cutoff);
  logs.for_each_log([&](RankLog& log) {
    if (const auto seen = job.observations.find(log.name()); seen != job.observations.end()) {
      log.observation = seen->second;
    } else {
      observe_process(log, 0);
      log.observation.is_gone |= !is_local(log);
    }
  });
  if (job.situation.stop == Stop::kStillRunning) job.situation.now = read_clock();
  logs.feed(cutoff);
  DwarfSymbolizer symbolizer;
  Report report = build_report(logs, job, folder, symbolizer);
  if (!stored)
    report.coverage.add_gap("job.json is missing or damaged, so the command and its exit status are unknown");
  return report;
}

std::optional<Report> analyze_input(const std::string& path) {
  if (std::optional<Report> imported = analyze_flight_recorder_dumps(path)) return imported;
  return analyze_folder(RunFolder::open(path));
}

}  // namespace oddrank
