// Builds a record's tail, the part of variable length that follows its body.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>

#include "tracer/log/format.h"

namespace oddrank {

// A stack frame on its way into a log. FrameKind says what the fields mean.
struct FrameView {
  FrameKind kind;
  std::string_view file;
  std::string_view function;
  std::uint64_t position;
};

// Lays out a record's variable part in the caller's memory. It never allocates, so signal handlers can use it.
class TailBuilder {
 public:
  static constexpr std::size_t kMaxTextBytes = 4096;
  static constexpr std::size_t kMaxBytes = format::kMaxRecordBytes - 128;

  explicit TailBuilder(std::span<std::byte> storage) : storage_(storage) {}

  template <class T>
  void add(const T& value) {
    add_bytes(&value, sizeof value);
  }

  template <class T>
  void add_all(std::span<const T> values) {
    add_bytes(values.data(), values.size_bytes());
  }

  void add_text(std::string_view text) {
    text = text.substr(0, kMaxTextBytes);
    add(static_cast<std::uint32_t>(text.size()));
    add_bytes(text.data(), text.size());
    pad_to(sizeof(std::uint32_t));
  }

  // Adds the frame whole, or not at all.
  bool add_frame(const FrameView& frame) {
    constexpr std::size_t kOverhead = sizeof(format::Frame) + 4 * format::kWordBytes;
    if (size_ + kOverhead + frame.file.size() + frame.function.size() > storage_.size()) return false;
    add(format::Frame{.position = frame.position, .kind = frame.kind});
    add_text(frame.file);
    add_text(frame.function);
    return true;
  }

  [[nodiscard]] bool overflowed() const { return overflowed_; }

  std::span<const std::byte> finish() {
    pad_to(format::kWordBytes);
    return storage_.first(size_);
  }

 private:
  void add_bytes(const void* data, std::size_t bytes) {
    if (bytes > storage_.size() - size_) {
      overflowed_ = true;
    } else if (bytes != 0) {
      std::memcpy(storage_.data() + size_, data, bytes);
      size_ += bytes;
    }
  }

  void pad_to(std::size_t alignment) {
    static constexpr std::array<std::byte, format::kWordBytes> kZeros{};
    add_bytes(kZeros.data(), (alignment - size_ % alignment) % alignment);
  }

  std::span<std::byte> storage_;
  std::size_t size_ = 0;
  bool overflowed_ = false;
};

}  // namespace oddrank
