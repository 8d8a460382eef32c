// Times a standstill: no rank has moved, as far as can be seen from outside, and no stack has changed.
#pragma once

#include <algorithm>
#include <utility>

#include "tracer/log/vocabulary.h"

namespace oddrank {

class StandstillClock {
 public:
  // `shortest` is the shortest standstill that anything is to be done about.
  explicit StandstillClock(Nanoseconds shortest) : first_look_(std::min(shortest / 4, 4 * kSecond)) {}

  // Whether the stacks should be looked at now. `last_movement` is 0 if no rank lives.
  bool is_due(Nanoseconds now, Nanoseconds last_movement) {
    if (last_movement == 0 || last_movement > last_look_) since_ = next_look_ = 0;
    // Movement is measured once a second.
    return last_movement != 0 && now >= last_movement + std::max(first_look_, 2 * kSecond) && now >= next_look_;
  }

  // Takes a hash of all stacks. Returns for how long they have been as they are.
  Nanoseconds take(std::uint64_t stacks, Nanoseconds now) {
    if (std::exchange(stacks_, stacks) != stacks || since_ == 0) since_ = now;
    last_look_ = now;
    next_look_ = now + std::max(first_look_, (now - since_) / 2);
    return now - since_;
  }

  void look_again_by(Nanoseconds time) { next_look_ = std::min(next_look_, time); }

 private:
  Nanoseconds first_look_;
  Nanoseconds since_ = 0;
  Nanoseconds last_look_ = 0;
  Nanoseconds next_look_ = 0;
  std::uint64_t stacks_ = 0;
};

}  // namespace oddrank
