// Says when and why a job's events end, and how long to wait before a job counts as stuck.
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
  Nanoseconds standstill = 0;  // for how long nothing has moved on any rank; 0 if something does
};

// How long ranks must have been blocked before the logs are trusted to be at rest.
inline constexpr Nanoseconds kSettlingTime = kSecond;
// The settling time when ranks that are still running could add to the explanation, or a log has a gap.
inline constexpr Nanoseconds kLongSettlingTime = 10 * kSecond;
// How long a wait must stay unchanged before it is ended, if something might still end it.
inline constexpr Nanoseconds kDefaultPatience = 120 * kSecond;

}  // namespace oddrank
