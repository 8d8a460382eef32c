// Decodes and validates a log's records.
#pragma once

#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <unordered_map>

#include "tracer/reader/events.h"
#include "tracer/reader/records.h"

namespace oddrank {

struct MalformedRecord : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Turns one log's records into events.
class RecordDecoder {
 public:
  // Returns nothing for records that only serve the decoding. Throws MalformedRecord.
  std::optional<Event> decode(const Record& record);

 private:
  class Cursor;

  std::string read_text(Cursor& cursor) const;
  RawStack read_stack(Cursor& cursor, std::uint32_t frames) const;
  std::optional<Event> decode_body(const format::RecordHeader& header, Cursor& cursor);
  event::Group decode_group(Cursor& cursor) const;

  std::unordered_map<std::uint32_t, std::string> strings_;
};

}  // namespace oddrank
