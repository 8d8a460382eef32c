#include "report/perfetto/trace_writer.h"

#include <protozero/pbf_writer.hpp>

#include "report/escaping.h"

namespace oddrank::perfetto {
namespace {

using Message = protozero::pbf_writer;

// The numbers of perfetto_trace.proto, one namespace for each message.
constexpr std::uint32_t kPacketInTrace = 1;
namespace packet {
enum : std::uint32_t { kTimestamp = 8, kSequence = 10, kEvent = 11, kInternedData = 12, kFlags = 13, kTrack = 60 };
constexpr std::uint32_t kStateCleared = 1;
constexpr std::uint32_t kNeedsState = 2;
}  // namespace packet
namespace descriptor {
enum : std::uint32_t { kUuid = 1, kName = 2, kProcess = 3, kParent = 5, kCounter = 8 };
}  // namespace descriptor
namespace process_descriptor {
enum : std::uint32_t { kPid = 1, kName = 6 };
}
namespace counter_descriptor {
constexpr std::uint32_t kUnit = 3;
constexpr int kBytes = 3;
}  // namespace counter_descriptor
namespace track_event {
enum : std::uint32_t { kCategory = 3, kAnnotation = 4, kType = 9, kName = 10, kTrack = 11, kValue = 30, kFlow = 47 };
enum : int { kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4 };
}  // namespace track_event
namespace annotation {
enum : std::uint32_t { kName = 1, kInteger = 4, kText = 17 };
}
namespace interned {
enum : std::uint32_t { kCategories = 1, kNames = 2, kAnnotationNames = 3, kAnnotationValues = 29 };
enum : std::uint32_t { kId = 1, kText = 2 };
}  // namespace interned

}  // namespace

template <class Filler>
void TraceWriter::write_packet(Filler fill) {
  packet_.clear();
  {
    Message trace(packet_);
    Message message(trace, kPacketInTrace);
    message.add_uint32(packet::kSequence, 1);
    message.add_uint32(packet::kFlags, packet::kNeedsState | (must_clear_ ? packet::kStateCleared : 0));
    fill(message);
    if (!fresh_texts_.empty()) message.add_message(packet::kInternedData, fresh_texts_);
  }
  must_clear_ = false;
  fresh_texts_.clear();
  output_.write(packet_.data(), std::ssize(packet_));
}

std::uint64_t TraceWriter::intern(Table& table, std::uint32_t field, std::string_view text) {
  const auto [entry, is_new] = table.try_emplace(std::string(text), table.size() + 1);
  if (is_new) {
    Message texts(fresh_texts_);
    Message definition(texts, field);
    definition.add_uint64(interned::kId, entry->second);
    definition.add_string(interned::kText, printable(text));
  }
  return entry->second;
}

Track TraceWriter::add_process(int number, const std::string& name) {
  write_packet([&](Message& message) {
    Message track(message, packet::kTrack);
    track.add_uint64(descriptor::kUuid, ++last_track_);
    Message process(track, descriptor::kProcess);
    process.add_int32(process_descriptor::kPid, number);
    process.add_string(process_descriptor::kName, printable(name));
  });
  return last_track_;
}

Track TraceWriter::describe_track(Track process, const std::string& name, bool is_counter) {
  write_packet([&](Message& message) {
    Message track(message, packet::kTrack);
    track.add_uint64(descriptor::kUuid, ++last_track_);
    track.add_uint64(descriptor::kParent, process);
    track.add_string(descriptor::kName, printable(name));
    if (is_counter)
      Message(track, descriptor::kCounter).add_enum(counter_descriptor::kUnit, counter_descriptor::kBytes);
  });
  return last_track_;
}

Track TraceWriter::add_track(Track process, const std::string& name) { return describe_track(process, name, false); }

Track TraceWriter::add_byte_counter(Track process, const std::string& name) {
  return describe_track(process, name, true);
}

void TraceWriter::write_slice(int type, Track track, Nanoseconds time, const Slice& slice) {
  // Arguments with fingerprints are nearly all different, and would fill the memory.
  constexpr std::size_t kMostTexts = 1 << 18;
  if (argument_values_.size() + names_.size() > kMostTexts) {
    for (Table* table : {&categories_, &names_, &argument_names_, &argument_values_}) table->clear();
    must_clear_ = true;
  }
  write_packet([&](Message& message) {
    message.add_uint64(packet::kTimestamp, time);
    Message event(message, packet::kEvent);
    event.add_enum(track_event::kType, type);
    event.add_uint64(track_event::kTrack, track);
    event.add_uint64(track_event::kCategory, intern(categories_, interned::kCategories, slice.category));
    event.add_uint64(track_event::kName, intern(names_, interned::kNames, slice.name));
    for (const std::uint64_t flow : slice.flows) event.add_fixed64(track_event::kFlow, flow);
    for (const auto& [name, value] : slice.arguments) {
      const auto* text = std::get_if<std::string>(&value);
      if (text != nullptr && text->empty()) continue;
      Message argument(event, track_event::kAnnotation);
      argument.add_uint64(annotation::kName, intern(argument_names_, interned::kAnnotationNames, name));
      if (text != nullptr) {
        argument.add_uint64(annotation::kText, intern(argument_values_, interned::kAnnotationValues, *text));
      } else {
        argument.add_int64(annotation::kInteger, std::get<std::int64_t>(value));
      }
    }
  });
}

void TraceWriter::begin(Track track, Nanoseconds time, const Slice& slice) {
  write_slice(track_event::kBegin, track, time, slice);
}

void TraceWriter::mark(Track track, Nanoseconds time, const Slice& slice) {
  write_slice(track_event::kInstant, track, time, slice);
}

void TraceWriter::end(Track track, Nanoseconds time) {
  write_packet([&](Message& message) {
    message.add_uint64(packet::kTimestamp, time);
    Message event(message, packet::kEvent);
    event.add_enum(track_event::kType, track_event::kEnd);
    event.add_uint64(track_event::kTrack, track);
  });
}

void TraceWriter::count(Track track, Nanoseconds time, std::int64_t value) {
  write_packet([&](Message& message) {
    message.add_uint64(packet::kTimestamp, time);
    Message event(message, packet::kEvent);
    event.add_enum(track_event::kType, track_event::kCounter);
    event.add_uint64(track_event::kTrack, track);
    event.add_int64(track_event::kValue, value);
  });
}

}  // namespace oddrank::perfetto
