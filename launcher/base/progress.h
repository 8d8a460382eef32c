// Tells the user how far long work has got. Short work shows nothing.
#pragma once

#include <mutex>
#include <string>

#include "tracer/log/clock.h"

namespace oddrank {

class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void begin(std::string activity, std::size_t total);
  // Counts one piece of work as done. Any thread may call it.
  void advance();

 private:
  std::mutex lock_;
  std::string activity_;
  std::size_t total_ = 0;
  std::size_t done_ = 0;
  Nanoseconds last_shown_ = read_clock();
  bool has_open_line_ = false;
};

}  // namespace oddrank
