#pragma once

#include <algorithm>

#include "launcher/log_timeline.h"

namespace oddrank {

// The page is made at the end of every run, so it may decode only so many records. Counting them instead of the time
// makes it the same on every machine.
class ReadBudget {
 public:
  explicit ReadBudget(std::uint64_t records) : left_(records) {}

  // Delivers the definitions and then the lane. False, and nothing, if they are too long for what is left.
  bool read(LogReader& reader, format::Lane lane, const LogReader::Sink& sink) {
    const std::uint64_t cost =
        kCostOfOpening + kCostOfDefinition * held(reader, format::Lane::kDefinitions) + held(reader, lane);
    if (cost > left_) return false;
    left_ -= cost;
    for (const format::Lane part : {format::Lane::kDefinitions, lane}) {
      while (reader.read_some(part, sink)) {
      }
    }
    return true;
  }

  static std::uint64_t held(const LogReader& reader, format::Lane lane) {
    constexpr std::uint64_t kMoreThanAnyLog = std::uint64_t{1} << 40;
    const format::LaneCounts& counts = reader.header().lanes[static_cast<std::size_t>(lane)];
    return std::min(counts.written - std::min(counts.written, counts.overwritten), kMoreThanAnyLog);
  }

 private:
  static constexpr std::uint64_t kCostOfOpening = 50;
  static constexpr std::uint64_t kCostOfDefinition = 8;

  std::uint64_t left_;
};

}  // namespace oddrank
