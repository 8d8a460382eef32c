// Tells the user how far long work has got. Short work shows nothing.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "tracer/log/clock.h"

namespace oddrank {

class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // The work is counted in logs or, without their number, in bytes.
  void begin(std::string activity, std::optional<std::size_t> logs);
  // Counts that much work as done. Any thread may call it.
  void advance(std::size_t amount = 1);

 private:
  std::mutex lock_;
  std::string activity_;
  std::optional<std::size_t> logs_;
  std::size_t done_ = 0;
  Nanoseconds last_shown_ = read_clock();
  bool has_open_line_ = false;
};

}  // namespace oddrank
