// Finds the loop that a lane's records run in, and then predicts each next record.
//
// It knows nothing of what records mean. From one turn of a loop to the next, ids, sequence numbers and digests all
// grow by constant steps, and everything else stays as it is.
#pragma once

#include <array>
#include <span>

#include <atomic>
#include "tracer/log/pace.h"

namespace oddrank {

class LoopPredictor {
 public:
  // Looks for the shortest loop that explains the last three quarters of these records.
  bool learn(std::span<const std::byte> records);
  void forget() {
    words_ = 0;
    skipped_ = 0;
    calls_in_turn_.store(0, std::memory_order_relaxed);
  }
  [[nodiscard]] bool has_loop() const { return words_ != 0; }

  // 0 unless each record of the loop is a Call with its Done right behind it. Any thread may ask.
  [[nodiscard]] std::size_t calls_in_turn() const { return calls_in_turn_.load(std::memory_order_relaxed); }

  // Takes the next record to be the one that the loop has.
  void skip() { ++skipped_; }
  // Whether this is the record that the loop has next. If not, the loop is spoilt and must be forgotten.
  template <class Body>
  [[gnu::always_inline]] bool expects(std::uint64_t shape, const Body& body, std::span<const std::byte> tail) {
    if (skipped_ != 0) [[unlikely]] {
      catch_up();
    }
    constexpr std::size_t kFixedWords = 1 + sizeof body / format::kWordBytes;
    std::uint64_t* next = &next_[cursor_];
    const std::uint64_t* step = next + words_;
    const std::size_t end = cursor_ + kFixedWords + tail.size() / format::kWordBytes;
    cursor_ = end != words_ ? end : 0;
    return *next == shape && pass(next + 1, step + 1, &body, sizeof body) &&
           pass(next + kFixedWords, step + kFixedWords, tail.data(), tail.size());
  }

  // The tail of a Loop record that begins with the next record.
  std::span<const std::byte> describe();
  [[nodiscard]] std::size_t words() const { return words_; }

 private:
  static constexpr std::size_t kMaxWords = format::Loop::kMaxWords;
  static constexpr std::size_t kMaxRecords = format::kChunkBytes / (sizeof(format::RecordHeader) + format::kWordBytes);

  [[gnu::always_inline]] static bool pass(std::uint64_t* next, const std::uint64_t* step, const void* data,
                                          std::size_t bytes) {
#pragma GCC unroll 12
    for (std::size_t index = 0; index < bytes / format::kWordBytes; ++index) {
      std::uint64_t word = 0;
      std::memcpy(&word, static_cast<const std::byte*>(data) + index * sizeof word, sizeof word);
      if (next[index] != word) [[unlikely]] {
        return false;
      }
      next[index] = word + step[index];
    }
    return true;
  }

  [[nodiscard]] std::size_t words_of(std::size_t record) const;
  [[nodiscard]] std::uint64_t word_of(std::size_t record, std::size_t index) const;
  [[nodiscard]] format::Kind kind_of(std::size_t record) const;
  [[nodiscard]] bool continues(std::size_t record, std::size_t period) const;
  void adopt(std::size_t end, std::size_t period);
  void catch_up();

  std::size_t words_ = 0;
  std::size_t period_ = 0;
  std::atomic<std::size_t> calls_in_turn_ = 0;
  std::uint64_t skipped_ = 0;  // records that the cursor and the words have yet to pass
  std::size_t cursor_ = 0;
  std::array<std::uint64_t, 2 * kMaxWords> next_{};  // the next turn's words, and then their steps
  const std::byte* records_ = nullptr;
  std::array<std::uint16_t, kMaxRecords + 1> starts_{};
};

}  // namespace oddrank
