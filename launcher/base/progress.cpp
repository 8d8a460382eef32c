#include "launcher/base/progress.h"

#include <fmt/format.h>

#include "launcher/base/console.h"

namespace oddrank {

ProgressLine::~ProgressLine() {
  if (has_open_line_) write_to(stderr, "\r\033[K");
}

void ProgressLine::begin(std::string activity, std::optional<std::size_t> logs) {
  const std::lock_guard guard(lock_);
  activity_ = std::move(activity);
  logs_ = logs;
  done_ = 0;
}

void ProgressLine::advance(std::size_t amount) {
  static const bool is_terminal = isatty(STDERR_FILENO) != 0;
  const std::lock_guard guard(lock_);
  done_ += amount;
  const Nanoseconds now = read_clock();
  if (now - last_shown_ < (has_open_line_ ? 100 * kMillisecond : is_terminal ? kSecond : 5 * kSecond)) return;
  last_shown_ = now;
  has_open_line_ = is_terminal;
  const std::string line = logs_ ? fmt::format("oddrank: {}: {} of {} logs", activity_, done_, *logs_)
                                 : fmt::format("oddrank: {}: {} MB of logs", activity_, done_ >> 20);
  write_to(stderr, is_terminal ? "\r" + line + "\033[K" : line + "\n");
}

}  // namespace oddrank
