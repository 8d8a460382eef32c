// Writes Perfetto's track events, as one stream of protobuf packets.
#pragma once

#include <ostream>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "tracer/log/vocabulary.h"

namespace oddrank::perfetto {

using Track = std::uint64_t;

struct Slice {
  std::string_view category;
  std::string name;
  std::vector<std::pair<std::string_view, std::variant<std::int64_t, std::string>>> arguments;
  // Slices with one number are joined by arrows, in the order of their times.
  std::vector<std::uint64_t> flows;
};

class TraceWriter {
 public:
  explicit TraceWriter(std::ostream& output) : output_(output) {}

  Track add_process(int number, const std::string& name);
  // Perfetto shows tracks of one name and parent as one, stacked.
  Track add_track(Track process, const std::string& name);
  Track add_byte_counter(Track process, const std::string& name);

  // The slices of one track must nest. One that is never ended is shown up to the end of the trace.
  void begin(Track track, Nanoseconds time, const Slice& slice);
  void end(Track track, Nanoseconds time);
  void mark(Track track, Nanoseconds time, const Slice& slice);
  void count(Track track, Nanoseconds time, std::int64_t value);

 private:
  using Table = std::unordered_map<std::string, std::uint64_t>;

  template <class Filler>
  void write_packet(Filler fill);
  Track describe_track(Track process, const std::string& name, bool is_counter);
  void write_slice(int type, Track track, Nanoseconds time, const Slice& slice);
  std::uint64_t intern(Table& table, std::uint32_t field, std::string_view text);

  std::ostream& output_;
  std::string packet_;
  std::string fresh_texts_;
  Track last_track_ = 0;
  bool must_clear_ = true;
  Table categories_;
  Table names_;
  Table argument_names_;
  Table argument_values_;
};

}  // namespace oddrank::perfetto
