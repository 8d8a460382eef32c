#include "launcher/full_lookout.h"

#include <algorithm>

namespace oddrank {
namespace {

constexpr Nanoseconds kReadingSlice = 20 * kMillisecond;
constexpr Nanoseconds kLongestCatchUp = 3 * kSecond;
// Reading may take 1.5% of a core, and this much more in a burst.
constexpr Nanoseconds kShareOneIn = 66;
constexpr Nanoseconds kLargestDebt = 200 * kMillisecond;
constexpr Nanoseconds kLargestDebtWhileBehind = 30 * kMillisecond;

}  // namespace

std::optional<JobProcess::Interruption> FullLookout::sleep(JobProcess& job) {
  return job.wait(is_caught_up_ ? kPollInterval : 0, deaths_.descriptor());
}

std::optional<Nanoseconds> FullLookout::keep_up() {
  const Nanoseconds now = read_clock();
  const Nanoseconds spent = read_clock(CLOCK_THREAD_CPUTIME_ID);
  is_caught_up_ = refresh(LogSet::kNoLimit, now + kReadingSlice);
  debt_ += read_clock(CLOCK_THREAD_CPUTIME_ID) - spent;
  debt_ -= std::min(debt_, (now - std::exchange(last_round_, now)) / kShareOneIn);
  return is_caught_up_ ? std::optional(now) : std::nullopt;
}

bool FullLookout::is_too_costly() const { return debt_ > (is_caught_up_ ? kLargestDebt : kLargestDebtWhileBehind); }

void FullLookout::catch_up(Nanoseconds cutoff) { refresh(cutoff, LogSet::kNoLimit); }

// Processes are looked at before their logs, so that the log of one that has gone is read to its end.
bool FullLookout::refresh(Nanoseconds cutoff, Nanoseconds deadline) {
  logs_.discover(cutoff);
  deaths_.observe(logs_.all_logs(), read_clock());
  return logs_.feed(cutoff, deadline);
}

void FullLookout::sample(const std::vector<SampledRank>& ranks) {
  sample_stacks(ranks);
  logs_.feed(LogSet::kNoLimit, read_clock() + kLongestCatchUp);
}

bool FullLookout::has_living_ranks() {
  return std::ranges::any_of(logs_.all_logs(),
                             [](const RankLog* log) { return is_local(*log) && !log->observation.is_gone; });
}

}  // namespace oddrank
