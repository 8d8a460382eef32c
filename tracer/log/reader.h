#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "tracer/log/decoder.h"

namespace oddrank {

// The file cannot be used as a log at all.
struct UnreadableLog : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct NewerLogFormat : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Follows one log, while it is written or afterwards. It copies instead of mapping and keeps no
// descriptor, so neither a truncated file nor ten thousand of them can hurt it.
class LogReader {
 public:
  using Sink = std::function<void(Event&&)>;

  // Throws UnreadableLog or NewerLogFormat.
  explicit LogReader(std::filesystem::path path);

  // Delivers new definitions, at most one chunk each of communication and activity and, once those have
  // caught up, the life cycle. Returns whether more was waiting.
  bool read_some(const Sink& sink);
  // For a reader that orders the lanes itself: at most one chunk of one. Returns whether more was waiting.
  bool read_some(format::Lane lane, const Sink& sink);

  // Another reader of the same log, at its beginning.
  [[nodiscard]] LogReader rewound() const {
    LogReader copy = *this;
    copy.positions_ = {};
    return copy;
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const format::FileHeader& header() const { return header_; }
  [[nodiscard]] const event::Identity& identity() const { return identity_; }
  // The first damage met, or empty. Whatever is intact is still delivered.
  [[nodiscard]] const std::string& damage() const { return damage_; }

 private:
  struct Position {
    std::uint64_t next_record = 0;
    std::uint64_t serial = 0;
    std::uint32_t chunk = 0;
    std::uint32_t offset = 0;
  };

  void read_header(int file);
  bool refresh_counts(int file);
  [[nodiscard]] std::uint64_t written(format::Lane lane) const;
  Position& position(format::Lane lane) { return positions_[static_cast<std::size_t>(lane)]; }
  [[nodiscard]] std::uint64_t offset_of(std::uint32_t chunk) const;
  [[nodiscard]] std::optional<format::ChunkHeader> read_chunk_header(int file, std::uint32_t chunk) const;
  void read_lane(int file, format::Lane lane, std::uint64_t goal, const Sink& sink);
  bool read_chunk(int file, format::Lane lane, std::uint64_t goal, const Sink& sink);
  void read_step(int file, format::Lane lane, std::uint64_t goal, const Sink& sink);
  void decode(std::span<const std::byte> bytes, Position& at, std::uint64_t goal, const Sink& sink);
  void enter_next_chunk(int file, format::Lane lane, std::uint32_t hint, std::uint64_t goal, const Sink& sink);
  void skip_to(format::Lane lane, std::uint64_t record, const Sink& sink);
  void report_damage(const std::string& complaint);

  std::filesystem::path path_;
  format::FileHeader header_{};
  event::Identity identity_{};
  std::array<Position, format::kLanesInUse> positions_{};
  RecordDecoder decoder_;
  std::string damage_;
};

}  // namespace oddrank
