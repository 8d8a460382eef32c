// Limits how much of the logs is decoded for the HTML report.
#pragma once

#include <algorithm>

#include "tracer/reader/reader.h"

namespace oddrank {

// The page is made at the end of every run, so it may decode only so many records. Counting them instead of the time
// makes it the same on every machine.
class ReadBudget {
 public:
  // Of a lane that is much longer than `share`, only about that many are read, from its end.
  ReadBudget(std::uint64_t records, std::uint64_t share) : left_(records), share_(share) {}

  // Delivers the definitions and then the lane, with a gap for what is left out. False, and nothing, once too little
  // is left.
  bool read(LogReader& reader, format::Lane lane, const LogReader::Sink& sink) {
    const std::uint64_t records = held(reader, lane);
    const std::uint64_t cost = kCostOfOpening + kCostOfDefinition * held(reader, format::Lane::kDefinitions) +
                               (is_cut(reader, lane) ? share_ + kCostOfChunk * reader.header().chunk_count : records);
    if (cost > left_) return false;
    left_ -= cost;
    read_rest(reader, format::Lane::kDefinitions, sink);
    if (is_cut(reader, lane)) {
      reader.skip_to(reader.open(), lane, reader.written(lane) - share_);
      if (std::optional<Event> gap = LogReader::gap_in({lane, {}, 1})) sink(std::move(*gap));
    }
    read_rest(reader, lane, sink);
    return true;
  }

  [[nodiscard]] bool is_cut(const LogReader& reader, format::Lane lane) const {
    return held(reader, lane) > 2 * share_;
  }

  static std::uint64_t held(const LogReader& reader, format::Lane lane) {
    constexpr std::uint64_t kMoreThanAnyLog = std::uint64_t{1} << 40;
    const format::LaneCounts& counts = reader.header().lanes[static_cast<std::size_t>(lane)];
    return std::min(counts.written - std::min(counts.written, counts.overwritten), kMoreThanAnyLog);
  }

 private:
  static constexpr std::uint64_t kCostOfOpening = 50;
  static constexpr std::uint64_t kCostOfDefinition = 8;
  static constexpr std::uint64_t kCostOfChunk = 8;

  static void read_rest(LogReader& reader, format::Lane lane, const LogReader::Sink& sink) {
    while (reader.read_some(lane, sink)) {
    }
  }

  std::uint64_t left_;
  std::uint64_t share_;
};

}  // namespace oddrank
