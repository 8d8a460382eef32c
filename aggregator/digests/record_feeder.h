// Turns the excerpts of one log into a JobState's events.
#pragma once

#include "aggregator/digests/excerpt.h"
#include "aggregator/state/job_state.h"
#include "tracer/reader/reader.h"

namespace oddrank {

class RecordFeeder {
 public:
  struct Target {
    JobState& job;
    Rank rank;
    LogReader& reader;
    Nanoseconds cutoff;
  };

  // Stops after `most_calls` calls, and returns the records that are left.
  Bytes add_excerpt(const Target& target, Bytes records, std::size_t most_calls);

  // The time of the latest call, by which the logs take turns.
  [[nodiscard]] Nanoseconds read_up_to() const { return read_up_to_; }

 private:
  void add_gap(const Target& target, std::uint64_t lost) const;
  void add_record(const Target& target, const Record& record);

  format::Lane lane_ = format::Lane::kDefinitions;
  std::uint64_t repeats_ = 1;
  Nanoseconds read_up_to_ = 0;
};

}  // namespace oddrank
