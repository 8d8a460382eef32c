#pragma once

#include <functional>

#include "aggregator/digests/record_feeder.h"
#include "aggregator/state/rank_state.h"
#include "tracer/reader/reader.h"

namespace oddrank {

// A log keeps its name when it is packed.
inline std::string log_name(const std::filesystem::path& file) {
  return file.extension() == kPackedSuffix ? file.stem() : file.filename();
}

struct RankLog {
  LogReader reader;
  Observation observation;
  RecordFeeder feeder;
  // For a log that a shard has described: gets all of it. Nothing if it is out of reach.
  std::function<std::optional<LogReader>()> fetch;

  [[nodiscard]] std::string name() const { return log_name(reader.path()); }
  [[nodiscard]] Rank rank() const { return static_cast<Rank>(reader.identity().rank); }
};

// Why the log does not tell the whole story, as far as it has been read. Empty if it does.
std::string defect_of(const LogReader& reader);

}  // namespace oddrank
