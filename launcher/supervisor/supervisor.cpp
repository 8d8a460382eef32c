#include "launcher/supervisor/supervisor.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/explain/evidence.h"
#include "launcher/analysis/analysis.h"
#include "launcher/base/console.h"
#include "launcher/runs/status_exchange.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr Nanoseconds kLauncherPatience = 3 * kSecond;
constexpr Nanoseconds kDoubtInterval = 10 * kSecond;
constexpr Nanoseconds kLongestThreadCheckInterval = 60 * kSecond;

constexpr Nanoseconds kGrowthBetweenNotices = 4;

void add_sampled(Attempt& attempt, const Ranks& ranks, std::vector<SampledRank>& sampled, bool is_in_depth = false) {
  for (const Rank rank : ranks) {
    const RankState& state = attempt.state.rank(rank);
    sampled.push_back(
        {&attempt.logs.at(rank), state.has(identity_flags::kSamplesItself), is_in_depth ? state.leading_thread() : 0});
  }
}

// A process that has only imported PyTorch may be anything, such as a server that waits for requests.
Ranks living_ranks_of(const Attempt& attempt) {
  Ranks living;
  for (const auto& [rank, log] : attempt.logs) {
    const RankState& state = attempt.state.rank(rank);
    if (!state.observation.is_gone && !log.observation.stopped && !state.left_world &&
        !state.has(identity_flags::kAlone))
      living.push_back(rank);
  }
  return living;
}

// Only the user's own lines count. A library's helper threads come and go, and so do the frames of a polling loop.
std::uint64_t hash_of_stacks(const Attempt& attempt, Symbolizer& symbolizer) {
  SourceMap sources = source_map_of(attempt.state, symbolizer);
  std::uint64_t hash = 0;
  for (const Rank rank : living_ranks_of(attempt)) {
    const StackSample* sample = attempt.state.rank(rank).current_sample();
    if (sample == nullptr) continue;
    for (const auto& [thread, stack] : sample->threads)
      hash += user_path_of(sources.frames(stack)).empty() ? 0 : mix(thread, user_path_of(sources.frames(stack)));
  }
  return hash;
}

std::set<std::string> names_of(const Attempt& attempt) {
  std::set<std::string> names;
  for (const auto& [rank, log] : attempt.logs) names.insert(log.name());
  return names;
}

std::string describe(const Doubt& doubt) {
  const std::string ranks = name_ranks(doubt.ranks);
  switch (doubt.kind) {
    case Doubt::Kind::kThread: return fmt::format("only another thread of {} could still end this wait", ranks);
    case Doubt::Kind::kTimeout:
      return fmt::format("only the process group's own timeout, on {}, can end this wait", ranks);
    case Doubt::Kind::kDevice: break;
  }
  return "a device can never go on, but the program may give up on it";
}

bool is_in_contested_start(const Attempt& attempt) {
  const auto is_starting = [&](const auto& entry) { return attempt.state.rank(entry.first).is_starting(); };
  return attempt.state.is_pairing_in_doubt() && std::ranges::all_of(attempt.logs, is_starting);
}

}  // namespace

std::variant<Report, Invitation> Supervisor::watch() {
  for (;;) {
    if (const auto interruption = ranks_.sleep(job_)) take_interruption(*interruption);
    if (std::optional<Invitation> aggregator = context_.find_role()) return std::move(*aggregator);
    const std::optional<Nanoseconds> moment = ranks_.keep_up();
    running_time_.tick(clock_(), ranks_.are_ranks_suspended());
    // Ranks that outlive the command, as when a script starts them in the background, are still the job.
    job_.note_ranks(ranks_.has_seen_ranks(), ranks_.has_work_left());
    const bool is_over =
        job_.exit_status() && (options_.is_watching || !ranks_.has_work_left()) && !interruptions_.are_others_awaited();
    if (is_over || has_ended_all_ || interruptions_.enforce(clock_())) return finish();
    supervise(moment);
    notices_.show_due(clock_());
    if (take_status_request(context_.folder)) tell_status();
  }
}

void Supervisor::supervise(std::optional<Nanoseconds> moment) {
  launcher_watch_.check(clock_(), ranks_.count_living_ranks() != 0);
  const bool may_stop = options_.ends_stuck_ranks();
  if (may_stop && has_mpi_launcher_hung(clock_())) return end_hung_mpi_launcher();
  // Ranks that have been asked to end leave one by one, and the last may be saving a checkpoint.
  if (is_ending_on_request()) return;
  if (const std::optional<StuckWorld> standing = judge_standstill()) {
    if (may_stop) return stop_world(*standing);
    if (!std::exchange(is_kept_standing_, true)) keep_alive(*standing);
  }
  if (!moment) return;
  const std::optional<StuckWorld> stuck = judge(*moment);
  if (stuck && may_stop) return stop_world(*stuck);
  if (stuck && !is_kept_alive_) keep_alive(*stuck);
  is_kept_alive_ = stuck.has_value();
  review(*moment);
}

// Open MPI 4's mpirun can hang for good after its ranks have aborted.
bool Supervisor::has_mpi_launcher_hung(Nanoseconds now) {
  const Nanoseconds patience = report_at_stop_ ? kPatienceWhenStuck : kLauncherPatience;
  if (!ranks_.has_seen_ranks() || ranks_.has_work_left()) {
    was_launcher_idle_ = false;
    next_launcher_check_ = now + patience;
  }
  if (now < next_launcher_check_) return false;
  next_launcher_check_ = now + patience;
  const bool is_idle = job_.cpu_time_of(Job::Launchers::kIdleMpi).has_value();
  if (!std::exchange(was_launcher_idle_, is_idle) || !is_idle) return false;
  ranks_.catch_up();
  // A fault of an earlier launch says nothing about this mpirun, which may still be starting its ranks.
  const Report live = live_report();
  const auto is_last_fault = [&](const Finding& finding) {
    return finding.severity == Severity::kError && finding.launch == std::ssize(live.job.launches);
  };
  return interrupted_ || std::ranges::any_of(live.findings, is_last_fault) || !live.suppressed.empty();
}

Liveness Supervisor::assess_now(Attempt& attempt, Nanoseconds now) {
  if (attempt.stopped()) return {};
  return assess(attempt.state, now, symbolizer_, {from_seconds(options_.settle), from_seconds(options_.patience)});
}

std::optional<Stop> Supervisor::decide(const Liveness& liveness, Nanoseconds now) {
  const auto has_lasted = [&](Nanoseconds duration, double limit_seconds) {
    const Nanoseconds limit = from_seconds(limit_seconds);
    const Nanoseconds running = running_time_.within_last(duration);
    if (running < limit && (running < duration || liveness.doubt)) ranks_.look_again_by(now + limit - running);
    return running >= limit;
  };
  if (liveness.cannot_go_on) return Stop::kCannotGoOn;
  if (liveness.doubt && has_lasted(now - std::min(now, liveness.doubt->unchanged_since), options_.patience))
    return Stop::kCannotGoOn;
  if (options_.hang_timeout && has_lasted(liveness.longest_wait, *options_.hang_timeout)) return Stop::kHangTimeout;
  return std::nullopt;
}

std::optional<Supervisor::StuckWorld> Supervisor::judge(Nanoseconds now) {
  for (bool may_sample = !is_kept_alive_;; may_sample = false) {
    std::optional<StuckWorld> stuck;
    std::optional<Doubt> doubt;
    Nanoseconds longest_wait = 0;
    std::vector<SampledRank> to_sample;
    bool is_unchecked = false;
    decltype(StuckWorld::logs) contesting;
    for (Attempt& attempt : ranks_.logs().attempts()) {
      const Liveness liveness = assess_now(attempt, now);
      if (liveness.longest_wait != 0 && is_in_contested_start(attempt)) contesting.merge(names_of(attempt));
      if (const std::optional<Stop> stop = stuck ? std::nullopt : decide(liveness, now))
        stuck = {*stop, names_of(attempt)};
      if (liveness.doubt) doubt = liveness.doubt;
      longest_wait = std::max(longest_wait, liveness.longest_wait);
      add_sampled(attempt, liveness.ranks_to_sample, to_sample);
      for (const Rank rank : liveness.ranks_to_sample)
        is_unchecked |=
            (liveness.cannot_go_on || liveness.doubt) && attempt.state.rank(rank).current_sample() == nullptr;
    }
    // Processes that claim one rank are sorted into different worlds, but wait in the same rendezvous.
    if (stuck && contesting.contains(*stuck->logs.begin())) stuck->logs.merge(contesting);
    // Threads come and go, so they are looked at again; but ever more rarely, as a job may be like this for good.
    const bool is_due = now >= next_thread_check_ || (is_unchecked && !has_told_of_doubt_) || stuck;
    if (may_sample && !to_sample.empty() && is_due) {
      ranks_.sample(to_sample);
      next_thread_check_ = now + thread_check_interval_;
      thread_check_interval_ = std::min(2 * thread_check_interval_, kLongestThreadCheckInterval);
      continue;
    }
    longest_wait_ = longest_wait;
    if (stuck) return stuck;
    if (!std::exchange(has_told_of_doubt_, doubt.has_value()) && doubt) tell_of(*doubt);
    if (doubt) {
      // A thread that was in doubt may end without a record.
      ranks_.look_again_by(next_thread_check_ > now ? next_thread_check_ : now + kDoubtInterval);
      return std::nullopt;
    }
    // This is a deadlock unless some other thread steps in, so the user is told without the usual delay.
    const Nanoseconds notice_after = from_seconds(options_.notice_after);
    give_notices(longest_wait, to_sample.empty() ? notice_after : std::min(notice_after, 2 * kSettlingTime));
    return std::nullopt;
  }
}

void Supervisor::give_notices(Nanoseconds longest_wait, Nanoseconds notice_after) {
  if (longest_wait < noticed_wait_) noticed_wait_ = 0;
  const bool is_node_lost = std::exchange(noticed_outages_, job_file_.outages.size()) < job_file_.outages.size() &&
                            job_file_.outages.back().ended == 0;
  if (running_time_.within_last(longest_wait) >= std::max(notice_after, kGrowthBetweenNotices * noticed_wait_)) {
    sample_all();
    // Sampling takes time, in which the wait may have ended.
    if (longest_wait_now() < longest_wait) return;
    notices_.show(live_report(), true, noticed_wait_ != 0);
    noticed_wait_ = longest_wait;
  } else if (is_node_lost && longest_wait >= kSettlingTime) {
    notices_.show(live_report(), true, false);
  }
}

// Looks for the faults that a job survives. This takes at most a hundredth of the time.
void Supervisor::review(Nanoseconds now) {
  constexpr Nanoseconds kShareOneIn = 100;
  if (now < next_review_) return;
  const Nanoseconds began = read_clock(CLOCK_THREAD_CPUTIME_ID);
  Report report = live_report();
  if (publisher_.alerts().wants_metrics()) publisher_.alerts().write_metrics(report, vitals());
  // If the fault hangs the job, the report itself will be out by then.
  if (!is_kept_alive_) notices_.show_later(std::move(report), now + 3 * kSettlingTime);
  next_review_ = now + std::clamp(kShareOneIn * (read_clock(CLOCK_THREAD_CPUTIME_ID) - began), kSecond, 10 * kSecond);
}

// They are those of the latest launch.
Vitals Supervisor::vitals() {
  Vitals vitals{.longest_wait = longest_wait_};
  if (ranks_.logs().attempts().empty()) return vitals;
  const Attempt& attempt = ranks_.logs().attempts().back();
  for (const auto& [rank, log] : attempt.logs) {
    const CallPtr& call = attempt.state.rank(rank).last_call;
    if (call && call->step != kNoStep) vitals.step = std::max(vitals.step.value_or(0), call->step);
  }
  const std::vector<Delays> delays = attempt.state.delays();
  const auto slowest =
      std::ranges::max_element(delays, {}, [](const Delays& one) { return std::pair(one.net(), one.caused); });
  const auto rank = static_cast<Rank>(slowest - delays.begin());
  if (slowest->caused != 0)
    vitals.slowest = {rank, attempt.logs.at(rank).reader.header().host.data(), attempt.state.rank(rank).device,
                      slowest->caused};
  return vitals;
}

Nanoseconds Supervisor::longest_wait_now() {
  Nanoseconds longest = 0;
  for (Attempt& attempt : ranks_.logs().attempts())
    longest = std::max(longest, assess_now(attempt, clock_()).longest_wait);
  return longest;
}

void Supervisor::tell_of(const Doubt& doubt) {
  sample_all();
  notices_.show_doubtful(live_report());
  say(fmt::format("{}. If nothing changes, the job is {} after {} (--patience)", describe(doubt),
                  options_.ends_stuck_ranks() ? "stopped" : "reported",
                  describe_duration(from_seconds(options_.patience))));
}

std::optional<Supervisor::StuckWorld> Supervisor::judge_standstill() {
  if (!standstill_.is_due(clock_(), ranks_.last_movement())) return std::nullopt;
  ranks_.catch_up();
  std::vector<SampledRank> sampled;
  for (Attempt& attempt : ranks_.logs().attempts()) add_sampled(attempt, living_ranks_of(attempt), sampled);
  // Where ranks wait for others, it is their wait that is timed.
  const bool is_candidate = !sampled.empty() && longest_wait_now() == 0;
  if (is_candidate) ranks_.sample(sampled);
  const Nanoseconds now = clock_();
  StuckWorld world{Stop::kHangTimeout};
  std::uint64_t stacks = is_candidate ? 0 : now;
  for (const Attempt& attempt : ranks_.logs().attempts()) {
    if (!is_candidate || living_ranks_of(attempt).empty()) continue;
    stacks += hash_of_stacks(attempt, symbolizer_);
    world.logs.merge(names_of(attempt));
  }
  running_time_.tick(now, ranks_.are_ranks_suspended());
  world.standstill = running_time_.within_last(standstill_.take(stacks, now));
  if (world.standstill == 0) std::tie(noticed_standstill_, is_kept_standing_) = std::tuple(Nanoseconds{0}, false);

  const auto has_lasted = [&](Nanoseconds limit) {
    if (world.standstill < limit) standstill_.look_again_by(now + limit - world.standstill);
    return world.standstill >= limit;
  };
  if (options_.hang_timeout && has_lasted(from_seconds(*options_.hang_timeout))) return world;
  if (has_lasted(std::max(from_seconds(options_.notice_after), kGrowthBetweenNotices * noticed_standstill_))) {
    sample_all(true);
    notices_.show(report_at({Stop::kStillRunning, clock_(), std::nullopt, world.standstill}), true,
                  noticed_standstill_ != 0);
    noticed_standstill_ = world.standstill;
  }
  return std::nullopt;
}

void Supervisor::sample_all(bool even_if_none_waits) {
  std::vector<SampledRank> sampled;
  for (Attempt& attempt : ranks_.logs().attempts()) {
    const Liveness liveness = assess_now(attempt, clock_());
    if (liveness.longest_wait == 0 && even_if_none_waits) add_sampled(attempt, living_ranks_of(attempt), sampled, true);
    if (liveness.longest_wait == 0) continue;
    add_sampled(attempt, liveness.busy_ranks, sampled, true);
    add_sampled(attempt, liveness.ranks_to_sample, sampled);
  }
  if (!sampled.empty()) ranks_.sample(sampled);
}

void Supervisor::tell_status() {
  ranks_.catch_up();
  sample_all(true);
  answer_status_request(context_.folder,
                        describe_status(ranks_.logs(), {Stop::kStillRunning, clock_()}, job_file_, symbolizer_));
}

Report Supervisor::unreviewed_report_at(const Situation& situation) {
  JobFile so_far = job_file_;
  so_far.situation = situation;
  return build_report(ranks_.logs(), so_far, context_.folder, symbolizer_);
}

Report Supervisor::reviewed(Report report) const {
  publisher_.review(report);
  return report;
}

// Any rank may be late for a while, so a straggler is told of only once it has cost as much as a long wait.
Report Supervisor::live_report() {
  Report report = report_at({Stop::kStillRunning, clock_()});
  std::erase_if(report.findings, [&](const Finding& finding) {
    if (finding.kind != FindingKind::kStraggler) return false;
    const JobState& job = std::next(ranks_.logs().attempts().begin(), finding.launch - 1)->state;
    return job.delays()[static_cast<std::size_t>(finding.culprits.front())].net() < from_seconds(options_.notice_after);
  });
  return report;
}

}  // namespace oddrank
