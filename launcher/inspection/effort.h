// Measures from outside whether processes are at work: their processor time, and the bytes that they read and write.
#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "launcher/base/processes.h"
#include "tracer/log/vocabulary.h"

namespace oddrank {

class Effort {
 public:
  // Of `launchers` only the processor time counts, since they keep in touch with each other while their ranks hang.
  Effort(const Processes& processes, const std::set<pid_t>& launchers, Nanoseconds now);

  // The processes that have begun since the earlier measurement, or have done more than keep themselves alive.
  [[nodiscard]] std::set<pid_t> at_work_since(const Effort& earlier) const;
  [[nodiscard]] bool has_moved_data_since(const Effort& earlier, pid_t process) const;

 private:
  struct Counters {
    std::uint64_t ticks = 0;
    std::uint64_t bytes = 0;
  };

  [[nodiscard]] double seconds_since(const Effort& earlier) const;

  std::map<pid_t, Counters> counters_;
  Nanoseconds time_;
};

}  // namespace oddrank
