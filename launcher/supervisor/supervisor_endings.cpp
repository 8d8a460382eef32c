// The part of Supervisor that ends stuck ranks, follows an interruption, and makes the last report.
#include <fmt/format.h>

#include <algorithm>

#include "launcher/analysis/analysis.h"
#include "launcher/base/console.h"
#include "launcher/cluster/log_delivery.h"
#include "launcher/supervisor/supervisor.h"
#include "report/formats.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// Only the launcher can end ranks on other nodes, and give those back. srun may take 32 s over it.
constexpr Nanoseconds kPatienceAcrossNodes = 40 * kSecond;
// A job that has lost no rank this long after a signal has evidently gone on.
constexpr Nanoseconds kTimeToForgetSignal = 300 * kSecond;

// The observation of a stopped rank stays as it was at the stop.
void store_observation(const RankLog& log, JobFile& job_file) {
  if (!job_file.stop_of(log.name())) job_file.observations[log.name()] = log.observation;
  if (log.reader.clock_offset() != 0) job_file.clock_offsets[log.name()] = log.reader.clock_offset();
}

bool has_lasting_error(const Report& report) {
  return std::ranges::any_of(report.findings, [](const Finding& finding) {
    return finding.severity == Severity::kError && traits(finding.kind).is_lasting;
  });
}

}  // namespace

// Returns the world's living processes on this host. Nothing that its ranks do after this is read.
std::vector<pid_t> Supervisor::mark_stopped(const StuckWorld& world) {
  ranks_.catch_up();
  const Situation situation{world.stop, clock_(), std::nullopt, world.standstill};
  std::vector<pid_t> living;
  for (RankLog* log : ranks_.logs().all_logs()) {
    if (!world.logs.contains(log->name()) || log->observation.stopped) continue;
    log->observation.stopped = situation;
    store_observation(*log, job_file_);
    if (is_local(*log) && !log->observation.is_gone) living.push_back(static_cast<pid_t>(log->reader.header().pid));
  }
  // These are written first, in case oddrank itself is not given the time to finish.
  report_at_stop_ = live_report();
  publisher_.write_early(*report_at_stop_, context_.folder);
  for (const Finding& finding : report_at_stop_->findings) publisher_.alerts().announce(*report_at_stop_, finding);
  context_.write_job_file();
  interrupted_.reset();
  return living;
}

void Supervisor::stop_world(const StuckWorld& world) {
  if (world.stop == Stop::kHangTimeout) sample_all(true);
  const std::vector<pid_t> living = mark_stopped(world);
  say(world.standstill != 0              ? "ending ranks that have not moved for the hang timeout"
      : world.stop == Stop::kHangTimeout ? "ending ranks that have waited for the hang timeout"
                                         : "ending ranks that can never go on");
  const auto is_collector = [](const Node& node) { return !node.has_own_job() && !node.is_retired(); };
  const auto has_remote_ranks = [&](const Node& node) { return is_collector(node) && !node.is_lost(); };
  const bool needs_launcher = std::ranges::any_of(context_.hub.nodes(), is_collector);
  const bool is_slow = std::ranges::any_of(context_.hub.nodes(), has_remote_ranks);
  ranks_.stop_ranks({world.logs.begin(), world.logs.end()});
  ranks_.release_collectors();
  if (needs_launcher || !job_.end_ranks(living)) {
    const Nanoseconds patience = is_slow ? kPatienceAcrossNodes : kPatienceWhenStuck;
    has_ended_all_ = !job_.cpu_time_of(Job::Launchers::kAcrossNodes);
    has_ended_all_ ? job_.end_all(patience) : job_.end(Job::Launchers::kAcrossNodes, patience);
    job_.end_ranks(living);
  }
  launcher_watch_.begin(clock_());
  // If the job ends with these ranks, the report itself will be out by then.
  notices_.show_later(*report_at_stop_, clock_() + 3 * kSettlingTime);
  next_review_ = clock_() + 3 * kSettlingTime;
  next_thread_check_ = 0;
  thread_check_interval_ = kSettlingTime;
}

void Supervisor::end_hung_mpi_launcher() {
  StuckWorld world{Stop::kCannotGoOn};
  if (!interrupted_ && !ranks_.logs().attempts().empty()) {
    for (const auto& [rank, log] : ranks_.logs().attempts().back().logs) world.logs.insert(log.name());
    mark_stopped(world);
  }
  job_.end(Job::Launchers::kIdleMpi, kPatienceWhenStuck);
}

void Supervisor::keep_alive(const StuckWorld& world) {
  sample_all(true);
  Report report = report_at({world.stop, clock_(), std::nullopt, world.standstill});
  report.job.stop = Stop::kStillRunning;
  publisher_.write_early(report, context_.folder);
  for (const Finding& finding : report.findings) {
    write_to(stderr, "\n" + render_finding(report, finding, wants_colour(stderr)) + "\n");
    publisher_.alerts().announce(report, finding);
  }
  say("the job is kept alive; Ctrl-C ends it. To debug a rank:");
  constexpr int kMaxListed = 8;
  int listed = 0;
  for (const RankLog* log : ranks_.logs().all_logs()) {
    if (log->observation.is_gone || listed++ >= kMaxListed) continue;
    const std::string host = is_local(*log) ? "" : " on " + printable(log->reader.header().host.data());
    write_to(stderr, fmt::format("  rank {}{}: gdb -p {}\n", log->rank(), host, log->reader.header().pid));
  }
}

bool Supervisor::is_ending_on_request() {
  if (!interrupted_) return false;
  const bool has_lost_ranks = ranks_.count_living_ranks() < interrupted_->living_ranks || job_.exit_status();
  if (!has_lost_ranks && clock_() > interrupted_->job_file.situation.now + kTimeToForgetSignal) {
    interrupted_.reset();
    context_.write_job_file();
  }
  return has_lost_ranks;
}

void Supervisor::take_interruption(Job::Interruption interruption) {
  // A second signal to a job that is already ending must not replace the picture of it at the first.
  if (!is_ending_on_request()) {
    const std::size_t living = ranks_.count_living_ranks();
    ranks_.catch_up();
    sample_all(true);
    JobFile at_signal = job_file_;
    at_signal.situation = {Stop::kInterrupted, clock_(), job_.exit_status()};
    for (const RankLog* log : ranks_.logs().all_logs()) store_observation(*log, at_signal);
    interrupted_ = {at_signal, unreviewed_report_at(at_signal.situation), living};
    publisher_.write_early(reviewed(interrupted_->report), context_.folder);
    RunFolder::write(context_.folder.job_file(), at_signal.to_text());
  }
  if (!interruptions_.have_come() && !options_.is_watching) {
    const std::string name = name_signal(interruption.signal);
    say(options_.grace ? fmt::format("{}: the job has {} to end; a second signal kills it", name,
                                     describe_duration(from_seconds(*options_.grace)))
                       : fmt::format("{}: waiting for the job to end. The report so far is in {}", name,
                                     context_.folder.path().string()));
  }
  ranks_.release_collectors();
  interruptions_.take(interruption, clock_());
}

Report Supervisor::finish() {
  job_file_.situation = {Stop::kJobEnded, clock_(), job_.exit_status()};
  if (job_file_.spans_nodes) {
    has_all_logs_ = ranks_.gather();
    if (job_.exit_status() == 0) job_file_.situation.exit_status = ranks_.exit_status_of_nodes();
  }
  Report whole = report_on_whole_run();
  // A job that handles the signal and succeeds, or goes on to a fault of its own, has a whole run to be judged by.
  const bool has_gone_on = (job_.exit_status() == 0 && whole.verdict() == Verdict::kClean) || has_lasting_error(whole);
  const bool is_cut_short =
      interrupted_ && (reviewed(interrupted_->report).verdict() == Verdict::kFault || !has_gone_on);
  Report report = is_cut_short ? report_on_interruption(std::move(*interrupted_)) : std::move(whole);
  if (const std::uint64_t refused = context_.hub.refused(); refused != 0) {
    say(fmt::format("{} connection{} without the job's secret {} refused", refused, refused == 1 ? "" : "s",
                    refused == 1 ? "was" : "were"));
  }
  report.job.exit_status = job_file_.situation.exit_status;
  return report;
}

Report Supervisor::report_on_whole_run() {
  if (job_file_.spans_nodes) {
    for (auto& [name, observation] : job_file_.observations) observation.is_gone |= !observation.stopped;
    ranks_.catch_up_with_gathered();
    Report report = store_and_review(unreviewed_report_at(job_file_.situation));
    if (has_all_logs_ || !report_at_stop_ || report.verdict() == Verdict::kFault) return report;
    return *report_at_stop_;
  }
  ranks_.catch_up();
  for (RankLog* log : ranks_.logs().all_logs()) {
    log->observation.is_gone |= !options_.is_watching || !is_local(*log);
    store_observation(*log, job_file_);
  }
  ranks_.catch_up();
  Report report = unreviewed_report_at(job_file_.situation);
  if (context_.own_logs != context_.folder.logs()) move_local_logs(context_.own_logs, context_.folder.logs());
  return store_and_review(std::move(report));
}

Report Supervisor::report_on_interruption(Interrupted interrupted) {
  job_file_.situation.stop = Stop::kInterrupted;
  job_file_.situation.now = interrupted.job_file.situation.now;
  job_file_.observations = std::move(interrupted.job_file.observations);
  Report report = store_and_review(interrupted.report);
  return has_all_logs_ || report.verdict() == Verdict::kFault ? report : reviewed(interrupted.report);
}

// Logs from several nodes are analysed once more as they lie in the folder, where they may have come by other ways.
Report Supervisor::store_and_review(Report report) {
  keep_findings_of_wrapped_logs(ranks_.logs(), report, job_file_);
  context_.write_job_file();
  if (!job_file_.spans_nodes) return reviewed(std::move(report));
  Report again = analyze_folder(context_.folder);
  // Calls that have been overwritten were compared all the same.
  for (const auto count : {&Statistics::collectives, &Statistics::messages})
    again.statistics.*count = std::max(again.statistics.*count, report.statistics.*count);
  return reviewed(std::move(again));
}

}  // namespace oddrank
