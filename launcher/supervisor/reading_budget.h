// Paces the examinations of a running job, so that they cost little and still come before records are overwritten.
#pragma once

#include <algorithm>
#include <optional>

#include "launcher/analysis/examiner.h"

namespace oddrank {

class ReadingBudget {
 public:
  // With more records of communication than this in one examination, calls that agree are left out.
  static constexpr std::uint64_t kMostInFull = 150'000;

  // With `needs_activity`, operators must not be overwritten unread either.
  static bool is_urgent(const Backlog& backlog, bool needs_activity) {
    constexpr std::uint32_t kQuarter = 25;
    constexpr std::uint64_t kMostCalls = 4'000'000;
    return backlog.calls_turn >= kQuarter || backlog.most_calls >= kMostCalls ||
           (needs_activity && backlog.activity_turn >= kQuarter);
  }
  [[nodiscard]] bool allows(Nanoseconds now) const { return now >= next_; }
  [[nodiscard]] Depth depth(bool spans_nodes) const {
    return spans_nodes || debt_ > kBurst ? Depth::kFewestCalls : Depth::kUsual;
  }

  // An examination has ended. `bytes` came over the network for each remote log, if there was any.
  void spend(Nanoseconds now, Nanoseconds processor_time, std::optional<std::uint64_t> bytes) {
    debt_ -= std::min(debt_, (now - std::exchange(last_, now)) / kShareOneIn);
    debt_ = std::min(debt_ + processor_time, 2 * kBurst);
    Nanoseconds rest =
        debt_ > kBurst ? std::min(kShareOneIn * processor_time, std::max(10 * kSecond, 10 * processor_time)) : 0;
    if (bytes) rest = std::max(rest, std::min((kBytesOfAsking + *bytes) / kBytesEachSecond * kSecond, 30 * kSecond));
    next_ = now + rest;
  }

 private:
  // Reading may take 1.5% of a core, and this much more in a burst.
  static constexpr Nanoseconds kShareOneIn = 66;
  static constexpr Nanoseconds kBurst = 200 * kMillisecond;
  static constexpr std::uint64_t kBytesEachSecond = 300;
  static constexpr std::uint64_t kBytesOfAsking = 1500;

  Nanoseconds debt_ = 0;
  Nanoseconds last_ = 0;
  Nanoseconds next_ = 0;
};

}  // namespace oddrank
