#include "launcher/supervisor/record_monitor.h"

#include <algorithm>

namespace oddrank {
namespace {

constexpr Nanoseconds kReadingSlice = 20 * kMillisecond;
constexpr Nanoseconds kLongestCatchUp = 3 * kSecond;
// Reading may take 1.5% of a core, and this much more in a burst.
constexpr Nanoseconds kShareOneIn = 66;
constexpr Nanoseconds kLargestDebt = 200 * kMillisecond;
// More than this, waiting at once, would take a third of a core to keep up with.
constexpr std::uint64_t kLargestBacklog = 150'000;

}  // namespace

std::optional<Job::Interruption> RecordMonitor::sleep(Job& job) {
  return job.wait(is_caught_up_ ? kPollInterval : 0, deaths_.descriptor());
}

std::optional<Nanoseconds> RecordMonitor::keep_up() {
  const Nanoseconds now = clock_();
  const Nanoseconds spent = read_clock(CLOCK_THREAD_CPUTIME_ID);
  look_around(LogSet::kNoLimit);
  is_swamped_ = may_give_up_ && backlog() > kLargestBacklog;
  is_caught_up_ = !is_swamped_ && logs_.feed(LogSet::kNoLimit, kReadingSlice);
  debt_ += read_clock(CLOCK_THREAD_CPUTIME_ID) - spent;
  debt_ -= std::min(debt_, (now - std::exchange(last_round_, now)) / kShareOneIn);
  return is_caught_up_ ? std::optional(now) : std::nullopt;
}

bool RecordMonitor::is_too_costly() const { return may_give_up_ && (is_swamped_ || debt_ > kLargestDebt); }

std::uint64_t RecordMonitor::backlog() {
  constexpr format::Lane kCalls = format::Lane::kCommunication;
  std::uint64_t records = 0;
  for (RankLog* log : logs_.all_logs()) {
    log->reader.freeze();
    const std::uint64_t written = log->reader.written(kCalls);
    records += written - std::min(written, log->reader.position(kCalls).next_record);
  }
  return records;
}

void RecordMonitor::catch_up(Nanoseconds cutoff) {
  look_around(cutoff);
  logs_.feed(cutoff);
}

// Processes are looked at before their logs, so that the log of one that has gone is read to its end.
void RecordMonitor::look_around(Nanoseconds cutoff) {
  logs_.discover(cutoff);
  deaths_.observe(logs_.all_logs(), clock_());
}

void RecordMonitor::sample(const std::vector<SampledRank>& ranks) {
  sample_stacks(ranks);
  logs_.feed(LogSet::kNoLimit, kLongestCatchUp);
}

std::size_t RecordMonitor::count_living_ranks() {
  return static_cast<std::size_t>(std::ranges::count_if(logs_.all_logs(), [](const RankLog* log) {
    return is_local(*log) && !log->observation.is_gone && !log->observation.stopped;
  }));
}

}  // namespace oddrank
