#include "launcher/supervisor.h"

#include <fmt/core.h>

#include <algorithm>

#include <utility>
#include "launcher/console.h"
#include "launcher/stack_sampler.h"
#include "report/formats.h"
#include "tracer/log/clock.h"
#include "tracer/log/notation.h"

namespace oddrank {
namespace {

constexpr Nanoseconds kPollInterval = 100 * kMillisecond;
constexpr Nanoseconds kReadingSlice = 20 * kMillisecond;
constexpr Nanoseconds kLongestCatchUp = 3 * kSecond;
constexpr Nanoseconds kLauncherPatience = 3 * kSecond;
constexpr Nanoseconds kReviewInterval = 10 * kSecond;
constexpr Nanoseconds kLongestThreadCheckInterval = 60 * kSecond;
// With the settling time, this keeps the whole within three seconds of the last rank blocking.
constexpr Nanoseconds kPatienceWhenStuck = 1200 * kMillisecond;

Nanoseconds from_seconds(double seconds) { return static_cast<Nanoseconds>(seconds * kSecond); }

}  // namespace

Report Supervisor::watch() {
  next_review_ = read_clock() + kReviewInterval;
  for (bool is_caught_up = true;;) {
    if (const auto interruption = job_.wait(is_caught_up ? kPollInterval : 0, deaths_.descriptor())) {
      return follow_interruption(*interruption);
    }
    const Nanoseconds now = read_clock();
    is_caught_up = refresh(LogSet::kNoLimit, now + kReadingSlice);
    // Ranks that outlive the command, as when a script starts them in the background, are still the job.
    if (job_.exit_status() && !has_living_ranks()) return conclude(snapshot(Stop::kJobEnded));
    const std::optional<Stop> stop = is_caught_up ? judge(now) : std::nullopt;
    if (stop && !options_.keep_alive) return stop_job(*stop);
    if (stop && !is_kept_alive_) keep_alive(*stop);
    if (is_caught_up) is_kept_alive_ = stop.has_value();
  }
}

// Processes are looked at before their logs, so that the log of one that has gone is read to its end.
bool Supervisor::refresh(Nanoseconds cutoff, Nanoseconds deadline) {
  logs_.discover(cutoff);
  deaths_.observe(logs_, read_clock());
  return logs_.feed(cutoff, deadline);
}

bool Supervisor::has_living_ranks() {
  bool has_any = false;
  logs_.for_each_log([&](const RankLog& log) { has_any |= is_local(log) && !log.observation.is_gone; });
  return has_any;
}

// Open MPI 4's mpirun can hang for good after its ranks have aborted.
bool Supervisor::has_launcher_hung(Nanoseconds now) {
  if (logs_.attempts().empty() || has_living_ranks()) {
    was_launcher_idle_ = false;
    next_launcher_check_ = now + kLauncherPatience;
  }
  if (now < next_launcher_check_) return false;
  next_launcher_check_ = now + kLauncherPatience;
  const bool is_idle = JobProcess::has_idle_mpi_launcher();
  return std::exchange(was_launcher_idle_, is_idle) && is_idle && live_report().verdict() == Verdict::kFault;
}

std::optional<Stop> Supervisor::judge(Nanoseconds now) {
  if (has_launcher_hung(now)) return Stop::kCannotGoOn;
  Nanoseconds longest_wait = 0;
  Nanoseconds notice_after = from_seconds(options_.notice_after);
  for (Attempt& attempt : logs_.attempts()) {
    const Outlook outlook = look_at(attempt, now);
    if (outlook.cannot_go_on) return Stop::kCannotGoOn;
    longest_wait = std::max(longest_wait, outlook.longest_wait);
    // This is a deadlock unless some other thread steps in, so the user is told without the usual delay.
    if (!outlook.ranks_to_sample.empty()) notice_after = std::min(notice_after, 2 * kSettlingTime);
  }
  if (options_.hang_timeout && longest_wait >= from_seconds(*options_.hang_timeout)) return Stop::kHangTimeout;
  give_notices(now, longest_wait, notice_after);
  return std::nullopt;
}

Outlook Supervisor::look_at(Attempt& attempt, Nanoseconds now) {
  Outlook outlook = assess(attempt.world, now, symbolizer_);
  const bool is_unchecked = std::ranges::any_of(
      outlook.ranks_to_sample, [&](Rank rank) { return attempt.world.rank(rank).current_sample() == nullptr; });
  // Threads come and go, so they are looked at again; but ever more rarely, as a job may be like this for good.
  if (!outlook.ranks_to_sample.empty() && !is_kept_alive_ &&
      (now >= next_thread_check_ || (outlook.cannot_go_on && is_unchecked))) {
    sample(attempt, outlook.ranks_to_sample);
    next_thread_check_ = now + thread_check_interval_;
    thread_check_interval_ = std::min(2 * thread_check_interval_, kLongestThreadCheckInterval);
    outlook = assess(attempt.world, now, symbolizer_);
  }
  return outlook;
}

void Supervisor::give_notices(Nanoseconds now, Nanoseconds longest_wait, Nanoseconds notice_after) {
  if (longest_wait < noticed_wait_) noticed_wait_ = 0;
  constexpr Nanoseconds kGrowthBetweenNotices = 4;
  if (longest_wait >= std::max(notice_after, kGrowthBetweenNotices * noticed_wait_)) {
    sample_all();
    notices_.show(live_report(), true, noticed_wait_ != 0);
    noticed_wait_ = longest_wait;
  } else if (now >= next_review_) {
    notices_.show(live_report(), false, false);
    next_review_ = now + kReviewInterval;
  }
}

void Supervisor::sample(Attempt& attempt, const Ranks& ranks) {
  std::vector<RankLog*> logs;
  for (const Rank rank : ranks) logs.push_back(&attempt.logs.at(rank));
  sample_stacks(logs, attempt.world);
  logs_.feed(LogSet::kNoLimit, read_clock() + kLongestCatchUp);
}

void Supervisor::sample_all() {
  for (Attempt& attempt : logs_.attempts()) {
    Outlook outlook = assess(attempt.world, read_clock(), symbolizer_);
    std::ranges::copy(outlook.ranks_to_sample, std::back_inserter(outlook.busy_ranks));
    if (outlook.longest_wait != 0) sample(attempt, outlook.busy_ranks);
  }
}

Report Supervisor::report_on(const JobRecord& record) {
  Report report = build_report(logs_, record, folder_, symbolizer_);
  publisher_.review(report);
  return report;
}

Report Supervisor::live_report() {
  JobRecord so_far = record_;
  so_far.situation = {Stop::kStillRunning, read_clock()};
  return report_on(so_far);
}

// Nothing is read after this, so what the ranks do while they are being stopped cannot colour the report.
Report Supervisor::snapshot(Stop stop) {
  const bool is_over = stop == Stop::kJobEnded;
  const Nanoseconds now = read_clock();
  refresh(is_over ? LogSet::kNoLimit : now, LogSet::kNoLimit);
  record_.situation = {stop, now, job_.exit_status()};
  logs_.for_each_log([&](RankLog& log) {
    log.observation.is_gone |= is_over;
    record_.observations[log.name()] = log.observation;
  });
  if (is_over) logs_.feed();
  return report_on(record_);
}

Report Supervisor::stop_job(Stop stop) {
  if (stop == Stop::kHangTimeout) sample_all();
  Report report = snapshot(stop);
  // Written first, in case oddrank itself is not given the time to finish.
  publisher_.write_early(report, folder_);
  job_.end_all(kPatienceWhenStuck);
  return conclude(std::move(report));
}

void Supervisor::keep_alive(Stop stop) {
  sample_all();
  JobRecord so_far = record_;
  so_far.situation = {stop, read_clock()};
  Report report = report_on(so_far);
  report.job.stop = Stop::kStillRunning;
  publisher_.write_early(report, folder_);
  for (const Finding& finding : report.findings)
    write_to(stderr, "\n" + render_finding(report, finding, wants_colour(stderr)) + "\n");
  say("the job is kept alive; Ctrl-C ends it. To debug a rank:");
  constexpr int kMaxListed = 8;
  int listed = 0;
  logs_.for_each_log([&](const RankLog& log) {
    if (log.observation.is_gone || listed++ >= kMaxListed) return;
    write_to(stderr, fmt::format("  rank {}: gdb -p {}\n", log.reader.identity().rank, log.reader.header().pid));
  });
}

Report Supervisor::follow_interruption(JobProcess::Interruption interruption) {
  if (refresh(LogSet::kNoLimit, read_clock() + kLongestCatchUp)) sample_all();
  Report report = snapshot(Stop::kInterrupted);
  publisher_.write_early(report, folder_);
  RunFolder::write(folder_.job_file(), record_.to_text());
  if (!interruption.has_reached_job) job_.pass_on(interruption.signal);
  say(fmt::format("{}: the job has {} to end; a second signal kills it", name_signal(interruption.signal),
                  describe_duration(from_seconds(options_.grace))));

  // Tools such as timeout send one request twice: to the process, and to its group.
  job_.wait(kPollInterval);
  const Nanoseconds deadline = read_clock() + from_seconds(options_.grace);
  bool is_urged = false;
  while (!job_.exit_status() && !is_urged && read_clock() < deadline) is_urged = job_.wait(kPollInterval).has_value();
  job_.end_all(is_urged ? 0 : deadline - std::min(deadline, read_clock()));

  // A job that handles the signal and succeeds has a whole run to be judged by.
  if (job_.exit_status() == 0 && report.verdict() != Verdict::kFault) {
    JobRecord whole = record_;
    whole.situation = {Stop::kJobEnded, read_clock(), 0};
    whole.observations.clear();
    RunFolder::write(folder_.job_file(), whole.to_text());
    Report finished = analyze_folder(folder_);
    publisher_.review(finished);
    if (finished.verdict() == Verdict::kClean) {
      record_ = std::move(whole);
      report = std::move(finished);
    }
  }
  return conclude(std::move(report));
}

Report Supervisor::conclude(Report report) {
  report.job.exit_status = record_.situation.exit_status = job_.exit_status();
  RunFolder::write(folder_.job_file(), record_.to_text());
  return report;
}

}  // namespace oddrank
