// Reads the time for the log's records.
#pragma once

#include <cstdint>
#include <ctime>

#include "tracer/log/vocabulary.h"

namespace oddrank {

inline Nanoseconds read_clock(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<Nanoseconds>(now.tv_sec) * kSecond + static_cast<Nanoseconds>(now.tv_nsec);
}

// CLOCK_MONOTONIC at under half its cost: extrapolates with the cycle counter, and returns to the
// real clock every millisecond or so, which bounds the error. Not thread-safe.
class FastClock {
 public:
  [[gnu::always_inline]] Nanoseconds now() {
    const std::uint64_t elapsed = read_ticks() - base_ticks_;
    if (elapsed >= horizon_) [[unlikely]] {
      return rebase();
    }
    return base_time_ + (elapsed * scale_ >> kScaleBits);
  }

 private:
  static constexpr unsigned kScaleBits = 24;

  static std::uint64_t read_ticks() {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return 0;  // Never calibrates, so every call reads the real clock.
#endif
  }

  [[gnu::noinline]] Nanoseconds rebase() {
    base_time_ = read_clock();
    base_ticks_ = read_ticks();
    if (first_time_ == 0 || base_ticks_ <= first_ticks_) {
      first_time_ = base_time_;
      first_ticks_ = base_ticks_;
    } else if (base_time_ - first_time_ > 10 * kMillisecond) {
      const double per_tick =
          static_cast<double>(base_time_ - first_time_) / static_cast<double>(base_ticks_ - first_ticks_);
      scale_ = static_cast<std::uint64_t>(per_tick * (1U << kScaleBits));
      horizon_ = static_cast<std::uint64_t>(kMillisecond / per_tick);
    }
    return base_time_;
  }

  std::uint64_t base_ticks_ = 0;
  Nanoseconds base_time_ = 0;
  std::uint64_t scale_ = 0;
  std::uint64_t horizon_ = 0;
  std::uint64_t first_ticks_ = 0;
  Nanoseconds first_time_ = 0;
};

}  // namespace oddrank
