// Records as they lie in a log, for code that must get through millions without decoding them.
#pragma once

#include <cstring>
#include <iterator>
#include <span>
#include <string>

#include <algorithm>
#include <utility>
#include "tracer/log/format.h"

namespace oddrank {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_in(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

// Reads a T at the offset. Returns a T of zeros if the bytes end too soon.
template <class T>
T load(Bytes bytes, std::size_t offset = 0) {
  T value{};
  if (offset + sizeof value <= bytes.size()) std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

struct Record {
  format::RecordHeader header;
  Bytes bytes;  // the header included

  [[nodiscard]] format::Kind kind() const { return header.kind; }
  [[nodiscard]] Bytes contents() const { return bytes.subspan(sizeof header); }
  template <class Body>
  [[nodiscard]] Body body() const {
    return load<Body>(bytes, sizeof header);
  }
  template <class Body>
  [[nodiscard]] Bytes tail() const {
    return bytes.subspan(std::min(bytes.size(), sizeof header + sizeof(Body)));
  }
  [[nodiscard]] bool is_intact() const {
    format::Checksum checksum = format::begin_checksum(header);
    checksum.add(contents().data(), contents().size());
    return checksum.value() == header.check;
  }
};

// Iterates over the records in some bytes. It ends early at a record whose size is impossible.
class Records {
 public:
  explicit Records(Bytes bytes) : rest_(bytes) { ++*this; }

  [[nodiscard]] Records begin() const { return *this; }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }
  bool operator==(std::default_sentinel_t /*end*/) const { return current_.bytes.empty(); }
  const Record& operator*() const { return current_; }
  Records& operator++() {
    current_.header = load<format::RecordHeader>(rest_);
    const std::size_t size = std::size_t{current_.header.words} * format::kWordBytes;
    current_.bytes = size >= sizeof current_.header && size <= rest_.size() ? rest_.first(size) : Bytes();
    rest_ = rest_.subspan(current_.bytes.size());
    return *this;
  }

 private:
  Bytes rest_;
  Record current_{};
};

// Consecutive intact records of one lane, or word of some that are missing.
struct Stretch {
  format::Lane lane;
  Bytes records;
  std::uint64_t lost = 0;
};

// Appends a record with its header and checksum. The tail must be whole words.
template <class Body>
void append_record(std::string& records, Nanoseconds time, const Body& body, Bytes tail = {}) {
  format::RecordHeader header{.kind = Body::kKind, .time = time};
  header.words = static_cast<std::uint16_t>((sizeof header + sizeof body + tail.size()) / format::kWordBytes);
  format::Checksum checksum = format::begin_checksum(header);
  checksum.add(&body, sizeof body);
  checksum.add(tail.data(), tail.size());
  header.check = checksum.value();
  records.append(reinterpret_cast<const char*>(&header), sizeof header);
  records.append(reinterpret_cast<const char*>(&body), sizeof body);
  records.append(as_text(tail));
}

}  // namespace oddrank
