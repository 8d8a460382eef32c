// Writes the kinds of event that communication makes, into a LogImage or anything like one.
#pragma once

#include <stdexcept>

#include "tracer/log/tail_builder.h"
#include "tracer/reader/events.h"

namespace oddrank::test {

template <class Image>
struct EventWriter {
  using Lane = format::Lane;

  Image& image;
  Rank rank;
  int size;
  Nanoseconds time = 0;
  TailBuilder tail = image.tail();

  template <class Body>
  void add(Lane lane, const Body& body) {
    image.add(lane, time, body, tail.finish());
  }
  std::uint32_t add_frames(const RawStack& stack) {
    for (const RawFrame& frame : stack) tail.add_frame({frame.kind, frame.file, frame.function, frame.position});
    return static_cast<std::uint32_t>(stack.size());
  }
  template <class T>
  std::uint32_t add_list(const std::vector<T>& values) {
    tail.add_all(std::span(values));
    return static_cast<std::uint32_t>(values.size());
  }

  void operator()(const event::Identity& event) {
    tail.add_text("job");
    add(Lane::kDefinitions,
        format::Identity{static_cast<std::uint32_t>(rank), static_cast<std::uint32_t>(size), event.flags});
  }
  void operator()(const event::Site& event) {
    add(Lane::kDefinitions, format::Site{event.id, add_frames(event.stack)});
  }
  void operator()(const event::Name& event) {
    tail.add_text(event.text);
    add(Lane::kDefinitions, format::Name{event.id});
  }
  void operator()(event::Type event) {
    event.runs = add_list(event.signature);
    tail.add_text(event.name);
    add<format::Type>(Lane::kDefinitions, event);
  }
  void operator()(event::Group event) {
    event.runs = add_list(event.members);
    tail.add_text(event.name);
    tail.add_text(event.description);
    add<format::Group>(Lane::kDefinitions, event);
  }
  void operator()(const event::Membership& event) {
    tail.add_text(event.name);
    tail.add_text(event.device_identity);
    add<format::Membership>(Lane::kDefinitions, event);
  }
  void operator()(const event::Call& event) {
    for (const event::Operand& operand : event.operands) {
      tail.add(format::Operand{operand.type, static_cast<std::uint16_t>(operand.extents.size()), operand.role, 0,
                               operand.count});
      add_list(operand.extents);
    }
    add<format::Call>(Lane::kCommunication, event);
  }
  void operator()(const event::Done& event) { add<format::Done>(Lane::kCommunication, event); }
  void operator()(event::Wait event) {
    event.calls = add_list(event.ids);
    add<format::Wait>(Lane::kCommunication, event);
  }
  void operator()(event::Launch event) {
    event.predecessors = add_list(event.after);
    add<format::Launch>(Lane::kCommunication, event);
  }
  void operator()(event::Synchronize event) {
    event.launches = add_list(event.ids);
    add<format::Synchronize>(Lane::kCommunication, event);
  }
  void operator()(const event::Resume& event) { add(Lane::kCommunication, event); }
  void operator()(const event::LeaveGroup& event) { add(Lane::kCommunication, event); }
  void operator()(event::Life event) {
    tail.add_text(event.text);
    event.frames = add_frames(event.stack);
    add<format::Life>(Lane::kLife, event);
  }
  void operator()(const event::Gap& gap) { image.lose(Lane::kCommunication, gap.records); }
  void operator()(const auto& /*other*/) { throw std::invalid_argument("this kind of event cannot be written"); }
};

}  // namespace oddrank::test
