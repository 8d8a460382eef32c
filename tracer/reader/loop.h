// Gives back the records that a Loop record and its paces stand for.
#pragma once

#include <optional>
#include <vector>

#include "tracer/reader/records.h"

namespace oddrank {

// Records go by their numbers in the lane.
class Loop {
 public:
  // The bytes run from the Loop record to the end of what its chunk holds. Returns nothing if they are damaged.
  static std::optional<Loop> parse(Bytes bytes);

  [[nodiscard]] std::uint64_t begin() const { return marks_.front().records; }
  [[nodiscard]] std::uint64_t end() const { return marks_.back().records; }
  // The records in one turn.
  [[nodiscard]] std::size_t period() const { return starts_.size(); }
  // How many bytes it takes in its chunk, or 0 if it is still open.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  // Spells out these records, without their checksums.
  [[nodiscard]] std::string expand(std::uint64_t from, std::uint64_t to) const;
  // A number up to which no record is later than `time`.
  [[nodiscard]] std::uint64_t end_at(Nanoseconds time) const;
  // The records in that range which came at least `pause` after the record before them.
  [[nodiscard]] std::vector<std::uint64_t> after_pauses(std::uint64_t from, std::uint64_t to, Nanoseconds pause) const;

 private:
  // So many of the lane's records had been written by this time.
  struct Mark {
    std::uint64_t records;
    Nanoseconds time;
  };

  bool take_turn(const Record& record);
  bool take_paces(Bytes bytes, std::size_t offset);
  [[nodiscard]] std::vector<Mark>::const_iterator mark_after(std::uint64_t record) const;

  std::vector<std::uint64_t> words_;  // the first turn, and then the steps
  std::vector<std::size_t> starts_;
  std::vector<Mark> marks_;
  std::size_t bytes_ = 0;
};

}  // namespace oddrank
