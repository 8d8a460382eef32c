// Ties a rank's log to what has been observed of its process.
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

// The places that a process has in groups whose members may be of several worlds: a group's key, and an index in it.
using Links = std::vector<std::pair<std::uint64_t, std::uint32_t>>;

// For each lane, a number of records.
struct Reach {
  std::array<std::uint64_t, format::kLanesInUse> records{};

  static Reach of(const format::FileHeader& header) {
    Reach reach;
    std::ranges::transform(header.lanes, reach.records.begin(), &format::LaneCounts::written);
    return reach;
  }
  [[nodiscard]] std::uint64_t in(format::Lane lane) const { return records[static_cast<std::size_t>(lane)]; }
  bool operator==(const Reach&) const = default;
};

struct RankLog {
  LogReader reader;
  Observation observation;
  RecordFeeder feeder;
  Reach fed;
  std::string defect;  // the first that its source has reported
  // Fetches the whole of a log that a log source has only described. Returns nothing if it is out of reach.
  std::function<std::optional<LogReader>()> fetch;

  Links links;
  LogReader::Position links_read_up_to;

  // Returns whether there are new ones.
  bool find_links();
  [[nodiscard]] std::string name() const { return log_name(reader.path()); }
  [[nodiscard]] Rank rank() const { return static_cast<Rank>(reader.identity().rank); }
};

// Why the log does not tell the whole story, as far as it has been read. Empty if it does.
std::string defect_of(const LogReader& reader);

}  // namespace oddrank
