// Reads a rank's log as events or as raw records, and reports gaps and damage.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "tracer/reader/decoder.h"
#include "tracer/reader/log_file.h"
#include "tracer/reader/loop.h"
#include "tracer/reader/records.h"

namespace oddrank {

struct NewerLogFormat : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Follows one log, while it is written or afterwards. It copies instead of mapping and keeps no
// descriptor, so neither a truncated file nor ten thousand of them can hurt it.
class LogReader {
 public:
  using Sink = std::function<void(Event&&)>;
  // A stretch's bytes are valid only until the sink returns.
  using StretchSink = std::function<void(const Stretch&)>;

  struct Position {
    std::uint64_t next_record = 0;
    std::uint64_t serial = 0;
    std::uint32_t chunk = 0;
    std::uint32_t offset = 0;
  };

  // Throws UnreadableLog or NewerLogFormat.
  explicit LogReader(std::filesystem::path path);
  // Makes a reader for a log that lies elsewhere. Such a reader can only decode the records that are brought to it.
  LogReader(std::filesystem::path name, const format::FileHeader& header, event::Identity identity);

  // Delivers new definitions, at most one chunk each of communication and activity and, once those have
  // caught up, the life cycle. Returns whether more was waiting.
  bool read_some(const Sink& sink);
  bool read_stretches(const StretchSink& sink);
  // Delivers at most one chunk of one lane, for a caller that orders the lanes itself. Returns whether more was
  // waiting.
  bool read_some(format::Lane lane, const Sink& sink);
  // Delivers such a chunk undecoded, from a file that `open` gave, and only as far as the log went at the last
  // `freeze`.
  bool read_stretch(const LogFile& file, format::Lane lane, const StretchSink& sink);

  // Returns nothing for a record that only serves the decoding. A malformed record counts as damage, and gives a gap.
  std::optional<Event> decode(format::Lane lane, const Record& record);
  [[nodiscard]] static std::optional<Event> gap_in(const Stretch& stretch);

  [[nodiscard]] LogFile open() const { return {path_, frames_}; }
  // Fixes the present length of all lanes, such that no record within those lengths depends on a record beyond them.
  void freeze();
  [[nodiscard]] const Position& position(format::Lane lane) const { return positions_[static_cast<std::size_t>(lane)]; }
  void seek(format::Lane lane, const Position& position);
  // Goes on to that record without delivering those before it. If the ring has overwritten the record, the reader ends
  // up beyond it.
  void skip_to(const LogFile& file, format::Lane lane, std::uint64_t record);
  // Makes the communication lane seem to hold no more than its last `records`. A loop can stand for billions.
  void limit_to_last(std::uint64_t records) { most_records_ = records; }
  // The loop that holds the next record of the communication lane, if the last one was of it too.
  [[nodiscard]] std::shared_ptr<const Loop> current_loop() const;
  // Another reader of the same log, at its beginning.
  [[nodiscard]] LogReader rewound() const {
    LogReader copy = *this;
    copy.positions_ = {};
    copy.loop_.reset();
    return copy;
  }

  // Makes the log's world part of a larger numbering of `size` ranks, in which its rank 0 is `first`.
  void renumber(int first, int size);
  [[nodiscard]] int first_rank() const { return first_rank_; }
  // Added to the times of events from now on, to bring those of several hosts onto one clock.
  void set_clock_offset(std::int64_t offset) { clock_offset_ = offset; }
  [[nodiscard]] std::int64_t clock_offset() const { return clock_offset_; }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool is_packed() const { return frames_ != nullptr; }
  [[nodiscard]] const format::FileHeader& header() const { return header_; }
  [[nodiscard]] const event::Identity& identity() const { return identity_; }
  // Takes the counts of a later header, for a log that lies elsewhere.
  void refresh(const format::FileHeader& header);
  [[nodiscard]] std::uint64_t written(format::Lane lane) const;
  [[nodiscard]] std::uint64_t offset_of(std::uint32_t chunk) const;
  // The first damage met, or empty. Whatever is intact is still delivered.
  [[nodiscard]] const std::string& damage() const { return damage_; }

 private:
  void read_header(const LogFile& file);
  bool refresh_counts(const LogFile& file);
  bool freeze(const LogFile& file);
  Position& at(format::Lane lane) { return positions_[static_cast<std::size_t>(lane)]; }
  StretchSink decoding_for(const Sink& sink);
  [[nodiscard]] std::optional<format::ChunkHeader> read_chunk_header(const LogFile& file, std::uint32_t chunk) const;
  bool read_chunk(const LogFile& file, format::Lane lane, std::uint64_t goal, const StretchSink& sink);
  void read_step(const LogFile& file, format::Lane lane, std::uint64_t goal, const StretchSink& sink);
  void deliver(Bytes bytes, format::Lane lane, std::uint64_t goal, const StretchSink& sink);
  void enter_loop(Bytes bytes, std::uint64_t goal, const StretchSink& sink);
  void deliver_from_loop(std::uint64_t goal, const StretchSink& sink);
  void pass_whole_chunks(const LogFile& file, format::Lane lane, std::uint64_t record);
  void enter_next_chunk(const LogFile& file, format::Lane lane, std::uint32_t hint, std::uint64_t goal,
                        const StretchSink& sink);
  void lose_up_to(format::Lane lane, std::uint64_t record, const StretchSink& sink);
  void report_damage(const std::string& complaint);

  std::filesystem::path path_;
  LogFile::Frames frames_;
  format::FileHeader header_{};
  event::Identity identity_{};
  std::array<Position, format::kLanesInUse> positions_{};
  std::shared_ptr<const Loop> loop_;
  std::uint64_t most_records_ = ~std::uint64_t{0};
  RecordDecoder decoder_;
  std::int64_t clock_offset_ = 0;
  int first_rank_ = 0;
  std::string damage_;
};

// Moves a time by a clock offset. A time of 0 means that there is none, so it stays 0 and no other time becomes 0.
inline Nanoseconds shifted(Nanoseconds time, std::int64_t offset) {
  const Nanoseconds moved = time + static_cast<Nanoseconds>(offset);
  return time == 0 || offset == 0 ? time : static_cast<std::int64_t>(moved) > 0 ? moved : 1;
}

}  // namespace oddrank
