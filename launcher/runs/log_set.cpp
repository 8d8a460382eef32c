#include "launcher/runs/log_set.h"

#include <algorithm>
#include <queue>

#include <fmt/format.h>
#include "tracer/log/clock.h"

namespace oddrank {
namespace {

bool is_same_process(const format::FileHeader& one, const format::FileHeader& other) {
  return one.pid == other.pid && one.process_start == other.process_start && one.host == other.host;
}

}  // namespace

std::optional<Situation> Attempt::stopped() const {
  for (const auto& [rank, log] : logs) {
    if (log.observation.stopped) return log.observation.stopped;
  }
  return std::nullopt;
}

Situation Attempt::situation_within(Situation job_situation) const {
  Situation situation = stopped().value_or(job_situation);
  const bool is_over =
      std::ranges::all_of(logs, [&](const auto& entry) { return state.rank(entry.first).observation.is_gone; });
  if (is_over && situation.stop != Stop::kInterrupted)
    situation = {Stop::kJobEnded, situation.now, job_situation.exit_status};
  return situation;
}

void LogSet::discover(Nanoseconds cutoff) {
  std::vector<LogReader> readers = finder_.find_new();
  for (LogReader& reader : readers) {
    if (reader.header().created <= cutoff) adopt({std::move(reader)}, readers.size());
  }
  for (const std::string& problem : finder_.problems()) add_problem(problem);
}

void LogSet::add_problem(const std::string& problem) {
  if (std::ranges::count(problems_, problem) == 0) problems_.push_back(problem);
}

void LogSet::adopt(RankLog log, std::size_t found_together) {
  adopted_.insert(log.name());
  const event::Identity& identity = log.reader.identity();
  // Every rank takes memory, with or without a log, so one damaged file could ask for gigabytes.
  constexpr std::size_t kRanksOnTrust = 16384;
  constexpr std::size_t kRanksForEachLog = 256;
  if (identity.world_size > kRanksOnTrust + kRanksForEachLog * std::max(found_together, adopted_.size())) {
    return add_problem(fmt::format("too few logs are here to read those of a job of {} ranks", identity.world_size));
  }
  // A process that only starts the ranks, or that was about to become one, has nothing to add to them.
  const auto is_alone = [](const Attempt& known) {
    return (known.logs.begin()->second.reader.identity().flags & identity_flags::kAlone) != 0;
  };
  if ((identity.flags & identity_flags::kAlone) == 0) attempts_.remove_if(is_alone);
  if ((identity.flags & identity_flags::kAlone) != 0 && !std::ranges::all_of(attempts_, is_alone)) return;

  const Rank rank = log.rank();
  Attempt* attempt = attempt_for(log.reader);
  // A second log for one rank of one job begins the job's next attempt.
  if (attempt != nullptr && attempt->logs.contains(rank)) {
    const format::FileHeader& earlier = attempt->logs.at(rank).reader.header();
    const bool has_communicated = earlier.lanes[static_cast<std::size_t>(format::Lane::kCommunication)].written != 0;
    // The program has replaced itself with exec, as some do to change their environment.
    if (is_same_process(earlier, log.reader.header()) && !has_communicated) {
      attempt->logs.erase(rank);
      attempt->state.restart(rank);
    } else {
      attempt = nullptr;
    }
  }
  if (attempt == nullptr)
    attempt = &attempts_.emplace_back(Attempt{identity.job, JobState(static_cast<int>(identity.world_size))});
  attempt->hosts.emplace(log.reader.header().host.data());
  attempt->logs.emplace(rank, std::move(log));
}

// Only the logs of one host are surely in order, so each host goes through a job's attempts by itself.
Attempt* LogSet::attempt_for(const LogReader& reader) {
  const event::Identity& identity = reader.identity();
  Attempt* chosen = nullptr;
  for (Attempt& known : attempts_) {
    if (known.job != identity.job || known.state.size() != static_cast<int>(identity.world_size)) continue;
    if (chosen == nullptr || chosen->logs.contains(static_cast<Rank>(identity.rank)) ||
        known.hosts.contains(reader.header().host.data()))
      chosen = &known;
  }
  return chosen;
}

std::vector<RankLog*> LogSet::all_logs() {
  std::vector<RankLog*> all;
  for_each_log([&](RankLog& log) { all.push_back(&log); });
  return all;
}

bool LogSet::feed(Nanoseconds cutoff, Nanoseconds budget) {
  const Nanoseconds start = read_clock();
  struct Source {
    JobState* state;
    RankLog* log;
    bool operator<(const Source& other) const { return log->feeder.read_up_to() > other.log->feeder.read_up_to(); }
  };
  // The log that is furthest behind goes first, so that few calls wait for their counterparts.
  std::priority_queue<Source> behind;
  for (Attempt& attempt : attempts_) {
    // What ranks do while they are being ended must not colour the report.
    if (attempt.stopped()) continue;
    for (auto& [rank, log] : attempt.logs) behind.push({&attempt.state, &log});
  }
  while (!behind.empty() && (budget == kNoLimit || read_clock() - start < budget)) {
    const Source source = behind.top();
    RankLog& log = *source.log;
    behind.pop();
    const RecordFeeder::Target target{*source.state, log.rank(), log.reader, cutoff};
    const bool has_more = log.reader.read_stretches([&](const Stretch& stretch) { log.feeder.add(target, stretch); });
    log.observation.main_thread = log.reader.header().pid;
    log.observation.log_defect = defect_of(log.reader);
    if (has_more) {
      behind.push(source);
    } else {
      source.state->observe(log.rank(), log.observation);
    }
  }
  return behind.empty();
}

}  // namespace oddrank
