// Finds the loop that a lane's records run in, and then predicts each next record.
//
// It knows nothing of what records mean. From one turn of a loop to the next, ids, sequence numbers and digests all
// grow by constant steps, and everything else stays as it is.
#pragma once

#include <array>
#include <span>

#include "tracer/log/pace.h"

namespace oddrank {

class LoopPredictor {
 public:
  // Looks for the shortest loop that explains the last three quarters of these records.
  bool learn(std::span<const std::byte> records);
  void forget() { words_ = 0; }
  [[nodiscard]] bool has_loop() const { return words_ != 0; }

  // Whether this is the record that the loop has next. If not, the loop is spoilt and must be forgotten.
  template <class Body>
  [[gnu::always_inline]] bool expects(std::uint64_t shape, const Body& body, std::span<const std::byte> tail) {
    std::size_t at = cursor_;
    if (next_[at++] != shape) return false;
    const std::uint64_t difference =
        pass(at, &body, sizeof body) | pass(at + sizeof body / format::kWordBytes, tail.data(), tail.size());
    at += (sizeof body + tail.size()) / format::kWordBytes;
    cursor_ = at != words_ ? at : 0;
    return difference == 0;
  }

  // The tail of a Loop record that begins with the next record.
  std::span<const std::byte> describe();
  [[nodiscard]] std::size_t words() const { return words_; }

 private:
  static constexpr std::size_t kMaxWords = format::Loop::kMaxWords;
  static constexpr std::size_t kMaxRecords = format::kChunkBytes / (sizeof(format::RecordHeader) + format::kWordBytes);

  [[gnu::always_inline]] std::uint64_t pass(std::size_t at, const void* data, std::size_t bytes) {
    std::uint64_t* next = &next_[at];
    const std::uint64_t* step = next + words_;
    std::uint64_t difference = 0;
#pragma GCC unroll 8
    for (std::size_t index = 0; index < bytes / format::kWordBytes; ++index) {
      std::uint64_t word = 0;
      std::memcpy(&word, static_cast<const std::byte*>(data) + index * sizeof word, sizeof word);
      difference |= next[index] ^ word;
      next[index] = word + step[index];
    }
    return difference;
  }

  [[nodiscard]] std::size_t words_of(std::size_t record) const;
  [[nodiscard]] std::uint64_t word_of(std::size_t record, std::size_t index) const;
  [[nodiscard]] bool continues(std::size_t record, std::size_t period) const;
  void adopt(std::size_t end, std::size_t period);

  std::size_t words_ = 0;
  std::size_t cursor_ = 0;
  std::array<std::uint64_t, 2 * kMaxWords> next_{};  // the next turn's words, and then their steps
  const std::byte* records_ = nullptr;
  std::array<std::uint16_t, kMaxRecords + 1> starts_{};
};

}  // namespace oddrank
