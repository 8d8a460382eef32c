// Measures time without the stretches in which the job was suspended, as by Ctrl-Z or a scheduler.
#pragma once

#include <algorithm>
#include <deque>
#include <utility>

#include "tracer/log/vocabulary.h"

namespace oddrank {

class RunningTime {
 public:
  // Call this several times a second. A long silence means that oddrank itself was suspended.
  void tick(Nanoseconds now, bool are_ranks_suspended) {
    constexpr std::size_t kMostPauses = 1024;
    const Nanoseconds last = std::exchange(last_tick_, now);
    if (last == 0 || (!are_ranks_suspended && now < last + kSecond)) return;
    if (pauses_.empty() || pauses_.back().second != last) pauses_.emplace_back(last, now);
    pauses_.back().second = now;
    if (pauses_.size() > kMostPauses) pauses_.pop_front();
  }

  // For how much of the last `duration` the job has run.
  [[nodiscard]] Nanoseconds within_last(Nanoseconds duration) const {
    const Nanoseconds start = last_tick_ - std::min(last_tick_, duration);
    for (const auto& [began, ended] : pauses_) duration -= std::max(ended, start) - std::max(began, start);
    return duration;
  }

 private:
  Nanoseconds last_tick_ = 0;
  std::deque<std::pair<Nanoseconds, Nanoseconds>> pauses_;
};

}  // namespace oddrank
