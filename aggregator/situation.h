#pragma once

#include <array>
#include <optional>

#include "tracer/log/vocabulary.h"

namespace oddrank {

// Why the events end where they do.
enum class Stop : std::uint8_t {
  kStillRunning,
  kJobEnded,
  kCannotGoOn,
  kHangTimeout,
  kInterrupted,
};
inline constexpr std::array<std::string_view, 5> kStopNames{"still-running", "job-ended", "cannot-go-on",
                                                            "hang-timeout", "interrupted"};

struct Situation {
  Stop stop = Stop::kStillRunning;
  Nanoseconds now = 0;
  std::optional<int> exit_status;
};

}  // namespace oddrank
