// Lays out an operator's arguments or results as words. A value's first word has the value's tag in its low byte.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "tracer/log/vocabulary.h"

namespace oddrank::arguments {

// The trailing comments say what the rest of the first word holds and, after a semicolon, what follows that word.
enum class Tag : std::uint8_t {
  kNone,
  kBool,
  kInteger,  // nothing; the integer
  kReal,     // nothing; the double
  kComplex,  // nothing; two doubles
  kWord,     // a name, shown bare: torch.float32
  kString,   // its length; its bytes, padded
  kBare,     // the same, for a text that is shown without quotes
  kDevice,   // a name. Ranks differ in it by design
  kList,     // the number of values; the values
  kTuple,
  kKeyword,  // a name; the value
  kTensor,  // a TensorHead; its shape, then as its flags say: its layout, its number, its place, and its fingerprint or
            // ticket
  kMore,    // values were left out here
};

namespace tensor_flags {
inline constexpr std::uint8_t kFake = 1U << 0;
inline constexpr std::uint8_t kDistributed = 1U << 1;  // the layout is a name: "S(0)R on mesh(dp=2, tp=2)"
inline constexpr std::uint8_t kNumbered = 1U << 2;
inline constexpr std::uint8_t kFingerprinted = 1U << 3;  // hash, norm, NaNs, infinities
inline constexpr std::uint8_t kTicketed = 1U << 4;       // a Fingerprint record follows later, or never
inline constexpr std::uint8_t kShapeless = 1U << 5;
inline constexpr std::uint8_t kPlaced = 1U << 6;     // what identifies its storage, and its offset in bytes
inline constexpr std::uint8_t kParameter = 1U << 7;  // of the optimizer that is stepping
}  // namespace tensor_flags

struct TensorHead {
  Tag tag;
  std::uint8_t flags;
  std::uint16_t dimensions;
  NameId type;
};

inline constexpr std::string_view kMeshSeparator = " on ";

class Writer {
 public:
  static constexpr std::size_t kMaxWords = 4096;
  static constexpr std::size_t kMaxTextBytes = 400;
  static constexpr std::size_t kMaxDimensions = 64;

  void clear() { size_ = 0; }
  // Whether there is still room for the largest value that is not a list.
  [[nodiscard]] bool has_room() const { return size_ + 2 * kMaxDimensions < kMaxWords; }
  [[nodiscard]] std::size_t size() const { return size_; }
  void cut_to(std::size_t size) { size_ = size; }
  [[nodiscard]] std::span<const std::uint64_t> words() const { return {words_.data(), size_}; }

  void add_word(std::uint64_t word) {
    if (size_ < kMaxWords) words_[size_++] = word;
  }
  void add(Tag tag, std::uint64_t payload = 0) { add_word(static_cast<std::uint64_t>(tag) | payload << 8); }
  // Rewrites an earlier word, for a list whose length is known only after its items have been added.
  void set(std::size_t index, Tag tag, std::uint64_t payload) {
    if (index < size_) words_[index] = static_cast<std::uint64_t>(tag) | payload << 8;
  }
  void add_flag(std::size_t tensor_head, std::uint8_t flag) { words_[tensor_head] |= std::uint64_t{flag} << 8; }

  void add_real(double value) { add_word(std::bit_cast<std::uint64_t>(value)); }

  void add_text(Tag tag, std::string_view text) {
    text = text.substr(0, kMaxTextBytes);
    add(tag, text.size());
    for (; !text.empty(); text.remove_prefix(std::min<std::size_t>(text.size(), 8))) {
      std::uint64_t word = 0;
      text.copy(reinterpret_cast<char*>(&word), sizeof word);
      add_word(word);
    }
  }

 private:
  std::array<std::uint64_t, kMaxWords> words_;
  std::size_t size_ = 0;
};

}  // namespace oddrank::arguments
