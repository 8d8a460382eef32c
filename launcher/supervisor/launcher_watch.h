// Ends a launcher that hangs after its ranks have been ended.
#pragma once

#include <fmt/format.h>

#include <algorithm>

#include "launcher/base/console.h"
#include "launcher/job/job.h"
#include "tracer/reader/notation.h"

namespace oddrank {

// The ranks' parent may be a test runner with more to do, so only one that stays idle counts as hung.
class LauncherWatch {
 public:
  LauncherWatch(Job& job, Nanoseconds patience) : job_(job), patience_(std::min(patience, kLongestIdleTime)) {}

  // Call this when ranks have been ended.
  void begin(Nanoseconds now) {
    began_ = now;
    cpu_time_ = job_.cpu_time_of(Job::Launchers::kOfEndedRanks);
  }

  void check(Nanoseconds now, bool has_living_ranks) {
    constexpr Nanoseconds kIdleShareOneIn = 100;
    // A launcher that has ranks again has gone on.
    if (has_living_ranks && now >= began_ + kPatienceWhenStuck) cpu_time_.reset();
    if (!cpu_time_ || now < began_ + patience_) return;
    const Nanoseconds busy_from = *cpu_time_ + patience_ / kIdleShareOneIn;
    begin(now);
    if (!cpu_time_ || *cpu_time_ > busy_from) return;
    cpu_time_.reset();
    say(fmt::format("the launcher has been idle for {} since its ranks were ended, so it is ended too",
                    describe_duration(patience_)));
    job_.end(Job::Launchers::kOfEndedRanks, kPatienceWhenStuck);
  }

 private:
  static constexpr Nanoseconds kLongestIdleTime = 30 * kSecond;

  Job& job_;
  Nanoseconds patience_;
  std::optional<Nanoseconds> cpu_time_;
  Nanoseconds began_ = 0;
};

}  // namespace oddrank
