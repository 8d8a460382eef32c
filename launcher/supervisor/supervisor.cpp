#include "launcher/supervisor/supervisor.h"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/analysis/analysis.h"
#include "launcher/base/console.h"
#include "launcher/cluster/log_delivery.h"
#include "launcher/runs/status_exchange.h"
#include "launcher/supervisor/grace_period.h"
#include "report/formats.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr Nanoseconds kLauncherPatience = 3 * kSecond;
constexpr Nanoseconds kReviewInterval = 10 * kSecond;
constexpr Nanoseconds kLongestThreadCheckInterval = 60 * kSecond;
// Only the launcher can end ranks on other nodes, and give those back. srun may take 32 s over it.
constexpr Nanoseconds kPatienceAcrossNodes = 40 * kSecond;

void add_sampled(Attempt& attempt, const Ranks& ranks, std::vector<SampledRank>& sampled) {
  for (const Rank rank : ranks)
    sampled.push_back({&attempt.logs.at(rank), attempt.state.rank(rank).has(identity_flags::kSamplesItself)});
}

}  // namespace

std::variant<Report, Invitation> Supervisor::watch() {
  next_review_ = clock_() + kReviewInterval;
  for (;;) {
    const auto interruption = ranks().sleep(job_);
    if (interruption) return follow_interruption(*interruption);
    if (std::optional<Invitation> aggregator = context_.find_role()) return std::move(*aggregator);
    choose_monitor();
    const std::optional<Nanoseconds> moment = ranks().keep_up();
    // Ranks that outlive the command, as when a script starts them in the background, are still the job.
    if (job_.exit_status() && !ranks().has_living_ranks()) return finish();

    const std::optional<Stop> stop = has_launcher_hung(clock_()) ? Stop::kCannotGoOn
                                     : moment                    ? judge(*moment)
                                                                 : std::nullopt;
    if (stop && !options_.keep_alive) return stop_job(*stop);
    if (stop && !is_kept_alive_) keep_alive(*stop);
    if (moment || stop) is_kept_alive_ = stop.has_value();
    notices_.show_due(clock_());
    if (take_status_request(context_.folder)) tell_status();
  }
}

void Supervisor::choose_monitor() {
  if (heartbeats_ || !(job_file_.spans_nodes || records_->is_too_costly())) return;
  if (!job_file_.spans_nodes) notices_.show(live_report(), false, false);
  heartbeats_ = std::make_unique<HeartbeatMonitor>(options_, context_.hub, job_file_, context_.own_logs,
                                                   context_.folder.logs(), clock_);
  records_.reset();
}

// Open MPI 4's mpirun can hang for good after its ranks have aborted.
bool Supervisor::has_launcher_hung(Nanoseconds now) {
  if (!ranks().has_seen_ranks() || ranks().has_living_ranks()) {
    was_launcher_idle_ = false;
    next_launcher_check_ = now + kLauncherPatience;
  }
  if (now < next_launcher_check_) return false;
  next_launcher_check_ = now + kLauncherPatience;
  const bool is_idle = job_.has_idle_mpi_launcher();
  if (!std::exchange(was_launcher_idle_, is_idle) || !is_idle) return false;
  ranks().catch_up(LogSet::kNoLimit);
  const Report live = live_report();
  return live.verdict() == Verdict::kFault || !live.suppressed.empty();
}

std::optional<Stop> Supervisor::judge(Nanoseconds now) {
  for (bool may_sample = !is_kept_alive_;; may_sample = false) {
    Liveness worst;
    std::vector<SampledRank> to_sample;
    bool is_unchecked = false;
    for (Attempt& attempt : ranks().logs().attempts()) {
      const Liveness liveness = assess(attempt.state, now, symbolizer_, from_seconds(options_.patience));
      worst.has_stuck_device |= liveness.has_stuck_device;
      worst.cannot_go_on |= liveness.cannot_go_on;
      worst.longest_wait = std::max(worst.longest_wait, liveness.longest_wait);
      add_sampled(attempt, liveness.ranks_to_sample, to_sample);
      for (const Rank rank : liveness.ranks_to_sample)
        is_unchecked |= liveness.cannot_go_on && attempt.state.rank(rank).current_sample() == nullptr;
    }
    // Threads come and go, so they are looked at again; but ever more rarely, as a job may be like this for good.
    if (may_sample && !to_sample.empty() && (now >= next_thread_check_ || is_unchecked)) {
      ranks().sample(to_sample);
      next_thread_check_ = now + thread_check_interval_;
      thread_check_interval_ = std::min(2 * thread_check_interval_, kLongestThreadCheckInterval);
      continue;
    }
    if (worst.cannot_go_on) return Stop::kCannotGoOn;
    if (options_.hang_timeout && worst.longest_wait >= from_seconds(*options_.hang_timeout)) return Stop::kHangTimeout;
    if (worst.has_stuck_device && !std::exchange(has_told_of_stuck_device_, true)) tell_of_stuck_device();
    has_told_of_stuck_device_ = worst.has_stuck_device;
    // This is a deadlock unless some other thread steps in, so the user is told without the usual delay.
    const Nanoseconds notice_after = from_seconds(options_.notice_after);
    give_notices(now, worst.longest_wait, to_sample.empty() ? notice_after : std::min(notice_after, 2 * kSettlingTime));
    return std::nullopt;
  }
}

void Supervisor::give_notices(Nanoseconds now, Nanoseconds longest_wait, Nanoseconds notice_after) {
  if (longest_wait < noticed_wait_) noticed_wait_ = 0;
  constexpr Nanoseconds kGrowthBetweenNotices = 4;
  const bool is_node_lost = std::exchange(noticed_outages_, job_file_.outages.size()) < job_file_.outages.size() &&
                            job_file_.outages.back().ended == 0;
  if (longest_wait >= std::max(notice_after, kGrowthBetweenNotices * noticed_wait_)) {
    sample_all();
    // Sampling takes time, in which the wait may have ended.
    if (longest_wait_now() < longest_wait) return;
    notices_.show(live_report(), true, noticed_wait_ != 0);
    noticed_wait_ = longest_wait;
  } else if (is_node_lost && longest_wait >= kSettlingTime) {
    notices_.show(live_report(), true, false);
  } else if (heartbeats_) {
    // If the mismatch hangs the job, the report itself will be out by then.
    notices_.show_later(live_report(), now + 3 * kSettlingTime);
  } else if (now >= next_review_) {
    notices_.show(live_report(), false, false);
    next_review_ = now + kReviewInterval;
  }
}

Nanoseconds Supervisor::longest_wait_now() {
  Nanoseconds longest = 0;
  for (Attempt& attempt : ranks().logs().attempts())
    longest = std::max(longest, assess(attempt.state, clock_(), symbolizer_).longest_wait);
  return longest;
}

void Supervisor::tell_of_stuck_device() {
  sample_all();
  notices_.show(live_report(), true, false);
  say(fmt::format("a device can never go on. Unless the program gives up on it, the job is {} after {} (--patience)",
                  options_.keep_alive ? "reported" : "stopped", describe_duration(from_seconds(options_.patience))));
}

void Supervisor::sample_all() {
  std::vector<SampledRank> sampled;
  for (Attempt& attempt : ranks().logs().attempts()) {
    const Liveness liveness = assess(attempt.state, clock_(), symbolizer_);
    if (liveness.longest_wait == 0) continue;
    add_sampled(attempt, liveness.busy_ranks, sampled);
    add_sampled(attempt, liveness.ranks_to_sample, sampled);
  }
  if (!sampled.empty()) ranks().sample(sampled);
}

void Supervisor::tell_status() {
  ranks().catch_up(LogSet::kNoLimit);
  sample_all();
  answer_status_request(context_.folder,
                        describe_status(ranks().logs(), {Stop::kStillRunning, clock_()}, job_file_, symbolizer_));
}

Report Supervisor::report_on(const Situation& situation) {
  JobFile so_far = job_file_;
  so_far.situation = situation;
  Report report = build_report(ranks().logs(), so_far, context_.folder, symbolizer_);
  live_findings_.remember(report);
  publisher_.review(report);
  return report;
}

// Nothing is read after this, so what the ranks do while they are being stopped cannot colour the report.
Report Supervisor::snapshot(Stop stop) {
  const bool is_over = stop == Stop::kJobEnded;
  const Nanoseconds now = clock_();
  ranks().catch_up(is_over ? LogSet::kNoLimit : now);
  job_file_.situation = {stop, now, job_.exit_status()};
  for (RankLog* log : ranks().logs().all_logs()) {
    log->observation.is_gone |= is_over;
    job_file_.observations[log->name()] = log->observation;
    if (log->reader.clock_offset() != 0) job_file_.clock_offsets[log->name()] = log->reader.clock_offset();
  }
  if (is_over) ranks().logs().feed();
  return report_on(job_file_.situation);
}

Report Supervisor::finish() {
  if (!heartbeats_) return conclude(snapshot(Stop::kJobEnded));
  job_file_.situation = {Stop::kJobEnded, clock_()};
  return conclude(std::nullopt);
}

Report Supervisor::stop_job(Stop stop) {
  if (stop == Stop::kHangTimeout) sample_all();
  Report report = snapshot(stop);
  // Written first, in case oddrank itself is not given the time to finish.
  publisher_.write_early(report, context_.folder);
  if (heartbeats_) {
    heartbeats_->stop_nodes();
    heartbeats_->release_collectors();
  }
  const bool has_remote_ranks = std::ranges::any_of(
      context_.hub.nodes(), [](const Node& node) { return !node.has_own_job() && !node.is_lost(); });
  job_.end_all(has_remote_ranks ? kPatienceAcrossNodes : kPatienceWhenStuck);
  return conclude(std::move(report));
}

void Supervisor::keep_alive(Stop stop) {
  sample_all();
  Report report = report_on({stop, clock_()});
  report.job.stop = Stop::kStillRunning;
  publisher_.write_early(report, context_.folder);
  for (const Finding& finding : report.findings)
    write_to(stderr, "\n" + render_finding(report, finding, wants_colour(stderr)) + "\n");
  say("the job is kept alive; Ctrl-C ends it. To debug a rank:");
  constexpr int kMaxListed = 8;
  int listed = 0;
  for (const RankLog* log : ranks().logs().all_logs()) {
    if (log->observation.is_gone || listed++ >= kMaxListed) continue;
    const std::string host = is_local(*log) ? "" : " on " + printable(log->reader.header().host.data());
    write_to(stderr, fmt::format("  rank {}{}: gdb -p {}\n", log->rank(), host, log->reader.header().pid));
  }
}

Report Supervisor::follow_interruption(Job::Interruption interruption) {
  ranks().catch_up(LogSet::kNoLimit);
  sample_all();
  Report report = snapshot(Stop::kInterrupted);
  publisher_.write_early(report, context_.folder);
  context_.write_job_file();

  job_.wait(0);  // A repeat of the signal that came meanwhile is no second request.
  GracePeriod grace(job_, interruption, clock_(), from_seconds(options_.grace));
  say(fmt::format("{}: the job has {} to end; a second signal kills it", name_signal(interruption.signal),
                  describe_duration(from_seconds(options_.grace))));
  if (heartbeats_) heartbeats_->release_collectors();
  while (!job_.exit_status() && grace.left(clock_()) != 0) {
    if (job_.wait(kPollInterval)) grace.take_signal(clock_());
  }
  job_.end_all(grace.left(clock_()));
  report = conclude(std::move(report));
  if (job_.exit_status() != 0 || report.verdict() == Verdict::kFault) return report;

  // A job that handles the signal and succeeds has a whole run to be judged by.
  JobFile whole = job_file_;
  whole.situation = {Stop::kJobEnded, clock_(), 0};
  whole.observations.clear();
  RunFolder::write(context_.folder.job_file(), whole.to_text());
  Report finished = analyze_folder(context_.folder);
  publisher_.review(finished);
  if (finished.verdict() == Verdict::kClean) return finished;
  context_.write_job_file();
  return report;
}

Report Supervisor::conclude(std::optional<Report> so_far) {
  job_file_.situation.exit_status = job_.exit_status();
  if (!heartbeats_ && so_far) {
    if (context_.own_logs != context_.folder.logs()) move_local_logs(context_.own_logs, context_.folder.logs());
    context_.write_job_file();
    so_far->job.exit_status = job_.exit_status();
    return std::move(*so_far);
  }

  const bool has_all_logs = heartbeats_->gather();
  if (job_.exit_status() == 0) job_file_.situation.exit_status = heartbeats_->exit_status_of_nodes();
  for (auto& [name, observation] : job_file_.observations)
    observation.is_gone |= job_file_.situation.stop == Stop::kJobEnded;
  context_.write_job_file();
  Report report = analyze_folder(context_.folder);
  live_findings_.restore(report);
  publisher_.review(report);
  if (so_far && !has_all_logs && report.verdict() != Verdict::kFault) report = std::move(*so_far);
  if (const std::uint64_t refused = context_.hub.refused(); refused != 0) {
    say(fmt::format("{} connection{} without the job's secret {} refused", refused, refused == 1 ? "" : "s",
                    refused == 1 ? "was" : "were"));
  }
  report.job.exit_status = job_file_.situation.exit_status;
  return report;
}

}  // namespace oddrank
