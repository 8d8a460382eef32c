#include "launcher/analysis/analysis.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <list>
#include <numeric>

#include <unistd.h>
#include "aggregator/diagnose.h"
#include "launcher/analysis/examiner.h"
#include "launcher/analysis/mpi_sources.h"
#include "launcher/analysis/stranded_worlds.h"
#include "launcher/base/console.h"
#include "launcher/runs/log_timeline.h"
#include "launcher/runs/rank_process.h"
#include "report/source_lines.h"
#include "tracer/log/clock.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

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
      location.source = read_source_line(*frame, started);
    }
  }
}

// Reads a rank's operators again when a check asks for them. They are large, so only the latest few are kept.
class StoredHistories final : public Histories {
 public:
  // Without a cutoff there are no operators: reading them takes too long while the job runs.
  StoredHistories(Attempt& attempt, std::optional<Nanoseconds> cutoff) : attempt_(attempt), cutoff_(cutoff) {}

  const OperatorTrace* of(Rank rank) override {
    constexpr std::size_t kKept = 2;
    if (!cutoff_ || !attempt_.logs.contains(rank) || attempt_.state.statistics().operators == 0) return nullptr;
    const auto known = std::ranges::find(traces_, rank, &std::pair<Rank, OperatorTrace>::first);
    if (known != traces_.end()) {
      traces_.splice(traces_.end(), traces_, known);
      return &traces_.back().second;
    }
    if (traces_.size() == kKept) traces_.pop_front();
    const RankLog& log = attempt_.logs.at(rank);
    std::optional<LogReader> whole = log.fetch ? log.fetch() : std::nullopt;
    if (!whole) return nullptr;
    whole->set_clock_offset(log.reader.clock_offset());
    OperatorTrace& trace = traces_.emplace_back(std::piecewise_construct, std::tuple(rank), std::tuple()).second;
    for (const format::Lane lane : {format::Lane::kDefinitions, format::Lane::kActivity}) {
      scan_lane(*whole, lane, [&](Event&& event) {
        if (event.time <= *cutoff_) trace.add(std::move(event));
      });
    }
    return &trace;
  }

  std::string source_of(const Frame& frame) override {
    const auto [known, is_new] = attempt_.source_lines.try_emplace({frame.file, frame.line});
    if (is_new) known->second = read_source_line(frame, started());
    return known->second;
  }
  std::vector<std::string> source_up_to(const Frame& frame) override {
    const auto [known, is_new] = attempt_.source_passages.try_emplace({frame.file, frame.line});
    if (is_new) known->second = read_source_up_to(frame, started());
    return known->second;
  }

 private:
  [[nodiscard]] Nanoseconds started() const { return attempt_.logs.begin()->second.reader.header().created_unix; }

  Attempt& attempt_;
  std::optional<Nanoseconds> cutoff_;
  std::list<std::pair<Rank, OperatorTrace>> traces_;
};

// An MPI world of one process counts only if it has communicated.
bool has_joined(const Attempt& attempt) {
  return std::ranges::any_of(attempt.logs, [&](const auto& entry) {
    const RankState& rank = attempt.state.rank(entry.first);
    return rank.has(identity_flags::kJoined) && (!rank.has(identity_flags::kSingleton) || rank.last_transfer != 0);
  });
}

LaunchSummary summarise_launch(const Attempt& attempt) {
  LaunchSummary launch{.attempt = attempt.number};
  for (const World& world : attempt.worlds) launch.worlds.push_back({world.job, world.first_rank, world.size});
  return launch;
}

void name_worlds(const Attempt& attempt, Finding& finding) {
  for (const Rank rank : finding.culprits) {
    if (attempt.logs.contains(rank)) finding.hosts[rank] = attempt.logs.at(rank).reader.header().host.data();
    if (const std::optional<DevicePlace>& device = attempt.state.rank(rank).device) finding.devices[rank] = *device;
  }
  if (attempt.worlds.size() < 2) return;
  finding.details.emplace_back("These worlds share a group, so their ranks are numbered in a row:");
  for (const World& world : attempt.worlds) {
    Ranks ranks(static_cast<std::size_t>(world.size));
    std::iota(ranks.begin(), ranks.end(), world.first_rank);
    finding.details.push_back(fmt::format("  {}: {}", name_ranks(ranks), world.job));
  }
}

std::string explain_empty_run(const JobFile& job, const std::filesystem::path& logs) {
  constexpr std::uintmax_t kSmallestLog = 1U << 20;
  std::error_code error;
  if (!std::filesystem::exists(logs, error)) return fmt::format("the folder {} has been removed", logs.string());
  if (access(logs.c_str(), W_OK) != 0 && errno == EROFS)
    return fmt::format("no log was written, and {} is read-only", logs.string());
  if (std::filesystem::space(logs, error).available < kSmallestLog)
    return fmt::format("no log was written, and the disk of {} is full", logs.string());
  const auto hides_injection = [](const std::string& word) { return word == "-I" || word == "-E" || word == "-S"; };
  const bool is_python = !job.command.empty() && job.command.front().find("python") != std::string::npos;
  if (is_python && job.command.size() > 1 && hides_injection(job.command[1])) {
    return fmt::format("Python's option {} keeps oddrank out of the process", job.command[1]);
  }
  return "no process called MPI_Init, init_process_group or ncclCommInitRank. If one did, it was out of reach: linked "
         "statically, on a host that lacks this installation, run with python -I, -E or -S, or started without "
         "LD_PRELOAD and PYTHONPATH";
}

void add_run_coverage(LogSet& logs, const JobFile& job, const RunFolder& folder, Report& report) {
  for (const std::string& problem : logs.problems()) report.coverage.add_gap(problem);
  for (const auto& [name, observation] : job.observations) {
    if (!logs.has_seen(name)) report.coverage.add_gap(fmt::format("the log {} has been removed", name));
  }
  if (logs.attempts().empty() && report.coverage.is_complete)
    report.coverage.add_gap(explain_empty_run(job, folder.logs()));

  if (job.situation.stop == Stop::kInterrupted) report.coverage.is_complete = false;
}

void advise_on_absent_logs(LogSet& logs, const JobFile& job, const RunFolder& folder, Coverage& coverage) {
  const auto lacks_logs = [](const Attempt& attempt) { return std::ssize(attempt.logs) < attempt.state.size(); };
  if (!job.spans_nodes || (!logs.attempts().empty() && std::ranges::none_of(logs.attempts(), lacks_logs))) return;
  coverage.notes.push_back(
      fmt::format("a node that could not hand in its logs keeps them in its own {} or in {}HOST. To read them there, "
                  "run on all nodes: mpirun oddrank analyze {}",
                  folder.logs().string(), job.local_folder, folder.path().string()));
}

}  // namespace

Report build_report(LogSet& logs, const JobFile& job, const RunFolder& folder, DwarfSymbolizer& symbolizer) {
  Report report{{job.command, job.directory, 0, 0, job.situation.exit_status, job.situation.stop}, folder.path()};
  const bool has_any_joined = std::ranges::any_of(logs.attempts(), has_joined);
  int recorded_ranks = 0;
  for (const Attempt& attempt : logs.attempts()) {
    report.job.launches.push_back(summarise_launch(attempt));
    report.job.attempts = std::max(report.job.attempts, attempt.number);
    recorded_ranks += attempt.number == 1 && has_joined(attempt) ? static_cast<int>(attempt.logs.size()) : 0;
  }
  int number = 0;
  for (Attempt& attempt : logs.attempts()) {
    ++number;
    const std::optional<Situation> stopped = attempt.stopped();
    const Situation situation = attempt.situation_within(job.situation);
    const Situation end = stopped.value_or(job.situation);
    const bool is_live =
        job.situation.stop == Stop::kStillRunning && (stopped || situation.stop == Stop::kStillRunning);
    const Nanoseconds cutoff = end.stop == Stop::kJobEnded ? LogSet::kNoLimit : end.now;
    StoredHistories histories(attempt, is_live ? std::nullopt : std::optional(cutoff));
    Diagnosis diagnosis = diagnose(attempt.state, situation, symbolizer, &histories, job.libraries);
    // A worker that only starts the real ranks has nothing to add.
    if (has_any_joined && !has_joined(attempt) && diagnosis.findings.empty()) continue;
    report.job.stop = job.situation.stop == Stop::kJobEnded ? end.stop : job.situation.stop;
    report.job.ranks = std::max(report.job.ranks, attempt.state.size());
    report.statistics.collectives += diagnosis.statistics.collectives;
    report.statistics.messages += diagnosis.statistics.messages;
    report.statistics.operators += diagnosis.statistics.operators;
    report.coverage.is_complete &= diagnosis.coverage.is_complete;
    for (const std::string& note : diagnosis.coverage.notes) {
      add_note(report.coverage,
               report.job.launches.size() > 1 ? fmt::format("in {}, {}", report.job.name_launch(number), note) : note);
    }
    for (DeviceSummary& device : diagnosis.devices) report.devices.emplace_back(std::move(device)).launch = number;
    if (std::ranges::count(job.wrapped_launches, number) != 0) {
      std::ranges::copy_if(job.findings, std::back_inserter(report.findings),
                           [&](const Finding& stored) { return stored.launch == number; });
      continue;
    }
    for (Finding& finding : diagnosis.findings) {
      finding.launch = number;
      finding.is_of_stopped_world = stopped.has_value();
      name_worlds(attempt, finding);
      add_sources(finding, attempt, symbolizer, report.coverage);
      report.findings.push_back(std::move(finding));
    }
  }
  std::ranges::stable_sort(report.findings, {}, &Finding::severity);
  join_stranded_worlds(logs, report);
  if (recorded_ranks < job.expected_ranks)
    report.coverage.add_gap(
        fmt::format("{} ranks were expected, and {} were recorded", job.expected_ranks, recorded_ranks));
  add_run_coverage(logs, job, folder, report);
  return report;
}

void keep_findings_of_wrapped_logs(LogSet& logs, const Report& report, JobFile& job) {
  const auto has_wrapped = [](const Attempt& attempt, Rank rank) {
    const auto& lanes = attempt.logs.at(rank).reader.header().lanes;
    const auto [written, overwritten] = lanes[static_cast<std::size_t>(format::Lane::kCommunication)];
    return overwritten != 0 || written > kMostSpeltOut ||
           (attempt.state.rank(rank).has_values &&
            lanes[static_cast<std::size_t>(format::Lane::kActivity)].overwritten != 0);
  };
  const auto is_uncompared = [](const GroupState* group) {
    return group->collectives.has_uncompared_calls() || group->messages.has_uncompared_calls();
  };
  job.wrapped_launches.clear();
  job.findings.clear();
  int number = 0;
  for (const Attempt& attempt : logs.attempts()) {
    ++number;
    if (std::ranges::none_of(attempt.logs, [&](const auto& entry) { return has_wrapped(attempt, entry.first); }))
      continue;
    job.wrapped_launches.push_back(number);
    std::ranges::copy_if(report.findings, std::back_inserter(job.findings),
                         [&](const Finding& found) { return found.launch == number; });
    const bool was_compared = std::ranges::none_of(attempt.state.groups(), is_uncompared);
    for (const auto& [rank, log] : attempt.logs) {
      const auto stored = job.observations.find(log.name());
      if (stored != job.observations.end())
        stored->second.was_read_whole = was_compared && !attempt.state.rank(rank).has_unread_evidence();
    }
  }
}

Nanoseconds present_moment(LogSet& logs) {
  Nanoseconds latest = 0;
  for (const Attempt& attempt : logs.attempts()) {
    for (const auto& [rank, log] : attempt.logs) {
      if (is_local(log)) return shifted(read_clock(), log.reader.clock_offset());
      latest = std::max(latest, attempt.state.rank(rank).last_progress);
    }
  }
  return latest;
}

Report analyze_folder(const RunFolder& folder, const Reanalysis& wishes) {
  const auto [depth, team] = std::pair(wishes.depth, wishes.team);
  const std::optional<JobFile> stored = JobFile::read(folder.job_file());
  JobFile job = stored.value_or(JobFile{});
  job.libraries.insert(job.libraries.end(), wishes.libraries.begin(), wishes.libraries.end());
  if (wishes.expected_ranks != 0) job.expected_ranks = wishes.expected_ranks;
  std::vector<std::filesystem::path> log_folders = folder.log_folders(job.local_folder);
  for (const RunFolder& other : wishes.more_folders) {
    JobFile part = JobFile::read(other.job_file()).value_or(JobFile{});
    std::ranges::move(other.log_folders(part.local_folder), std::back_inserter(log_folders));
    job.observations.merge(part.observations);
    if (job.situation.exit_status == 0) job.situation.exit_status = part.situation.exit_status;
    if (part.host == job.host) job.situation.now = std::max(job.situation.now, part.situation.now);
  }
  const bool was_cut_short = job.situation.stop != Stop::kStillRunning && job.situation.stop != Stop::kJobEnded;

  ProgressLine progress;
  LogServer own(std::move(log_folders), LogServer::Time::kPostMortem, &progress);
  std::vector<LogSource*> sources{&own};
  if (team != nullptr) {
    team->share(job.local_folder);
    std::ranges::copy(team->helpers(), std::back_inserter(sources));
  }
  LogSet logs = load_run({sources, job, depth, was_cut_short ? job.situation.now : LogSet::kNoLimit, &progress});
  if (job.situation.stop == Stop::kStillRunning) job.situation.now = present_moment(logs);

  DwarfSymbolizer symbolizer;
  Report report = build_report(logs, job, folder, symbolizer);
  if (!stored)
    report.coverage.add_gap("job.json is missing or damaged, so the command and its exit status are unknown");
  if (team == nullptr) advise_on_absent_logs(logs, job, folder, report.coverage);
  return report;
}

}  // namespace oddrank
