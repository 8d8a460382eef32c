// Packs the times of a loop's records into four bytes, for one record or for a run of quick ones.
//
// A pace counts from the record before it, or from the Loop's own time. A pace of 0 ends the loop, and is followed by
// the checksum of the others. While the loop is open, the writer raises its last pace in place.
#pragma once

#include <algorithm>

#include "tracer/log/format.h"

namespace oddrank::format {

struct Pace {
  using Packed = std::uint32_t;
  static constexpr std::size_t kEndBytes = 2 * sizeof(Packed);
  static constexpr unsigned kRunBits = 20;
  static constexpr Nanoseconds kLongestRun = (1U << kRunBits) - 1;
  static constexpr std::uint32_t kMostInRun = 2047;

  static constexpr Packed of_run(std::uint32_t records, Nanoseconds time) {
    return kIsRun | records << kRunBits | static_cast<Packed>(time);
  }
  // Times of over a second are rounded down, by up to a millisecond.
  static constexpr Packed of_one(Nanoseconds time) {
    return time < kIsCoarse ? std::max<Packed>(static_cast<Packed>(time), 1)
                            : kIsCoarse | static_cast<Packed>(std::min<Nanoseconds>(time >> kRunBits, kIsCoarse - 1));
  }
  static constexpr Pace unpack(Packed packed) {
    if ((packed & kIsRun) != 0) return {packed >> kRunBits & kMostInRun, packed & kLongestRun};
    return {1, (packed & kIsCoarse) != 0 ? Nanoseconds{packed - kIsCoarse} << kRunBits : packed};
  }

  std::uint32_t records;
  Nanoseconds time;

 private:
  static constexpr Packed kIsRun = 1U << 31;
  static constexpr Packed kIsCoarse = 1U << 30;
};

// The one word that stands for a record's header in a Loop.
constexpr std::uint64_t shape_of(Kind kind, std::size_t words) {
  return static_cast<std::uint64_t>(kind) | words << 16;
}

}  // namespace oddrank::format
