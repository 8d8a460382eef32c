// Turns a rank's events into the lines and the JSON of `oddrank show`.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>

#include "aggregator/result/finding.h"
#include "report/json_text.h"
#include "tracer/reader/dictionary.h"
#include "tracer/reader/operator_trace.h"

namespace oddrank {

struct ListedEvent {
  std::string text;  // one or more lines
  Json fields;
  const Call* call = nullptr;  // valid until the next event
  std::string_view kind;
  // An event that names no module and step takes those of the event before it.
  std::string_view module;
  std::uint32_t step = kNoStep;
};

// Describes one rank's events, in order, for people and for programs.
class EventListing {
 public:
  // Gives a stack's frames, and which of them to name.
  using Locate = std::function<Location(const RawStack&)>;

  EventListing(Rank rank, int world_size, Nanoseconds start, Locate locate, const OperatorTrace& trace)
      : rank_(rank), world_size_(world_size), start_(start), locate_(std::move(locate)), trace_(trace) {}

  // Any rank's place in an NCCL communicator, so that peers and roots go by their world ranks.
  void add_member(Rank rank, const event::Membership& membership) { catalog_.add_member(membership, rank); }
  // Announces a later event, so that a kernel is listed with its duration where it was launched.
  void expect(const event::Execution& execution);
  void expect(const event::DeviceWork& work) { runs_[work.correlation]; }

  // Nothing for events that only define ids.
  std::optional<ListedEvent> describe(Event&& event);

 private:
  template <Definition Body>
  bool on(Body&& definition, ListedEvent& /*listed*/) {
    dictionary_.absorb({catalog_, rank_, world_size_}, std::forward<Body>(definition));
    return false;
  }
  bool on(event::Identity&& identity, ListedEvent& listed);
  bool on(event::Note&& note, ListedEvent& listed);
  bool on(event::Call&& recorded, ListedEvent& listed);
  bool on(event::Done&& done, ListedEvent& listed);
  bool on(event::Wait&& wait, ListedEvent& listed);
  bool on(event::Resume resume, ListedEvent& listed);
  bool on(event::LeaveGroup leave, ListedEvent& listed);
  bool on(event::Life&& life, ListedEvent& listed);
  bool on(event::Gap gap, ListedEvent& listed);
  bool on(event::LifeGap gap, ListedEvent& listed);

  // These are in device_listing.cpp.
  bool on(event::Membership&& membership, ListedEvent& listed);
  bool on(event::Launch&& launch, ListedEvent& listed);
  bool on(event::Synchronize&& wait, ListedEvent& listed);
  bool on(event::Abandon abandon, ListedEvent& listed);
  bool on(event::OutOfMemory request, ListedEvent& listed);
  bool on(event::DeviceWork work, ListedEvent& listed);
  bool on(event::Execution execution, ListedEvent& listed);
  bool on(event::Allocation allocation, ListedEvent& listed);
  bool on(event::MemoryUse&& use, ListedEvent& listed);
  bool on(event::ActivityGap gap, ListedEvent& listed);

  // These are in operator_listing.cpp.
  bool on(event::Enter&& entry, ListedEvent& listed);
  bool on(event::Leave&& end, ListedEvent& listed);
  bool on(event::Fingerprint fingerprint, ListedEvent& listed);
  bool on(event::Compilation&& compilation, ListedEvent& listed);
  bool on(event::Layout&& layout, ListedEvent& listed);
  bool on(event::Replicas&& replicas, ListedEvent& listed);
  bool on(event::Hazard&& hazard, ListedEvent& listed);
  void move_to(const format::Position& position, ListedEvent& listed);
  void add_line_of(const RawStack& stack, ListedEvent& listed);

  void begin(ListedEvent& listed, std::string_view kind, const std::string& text) const;
  [[nodiscard]] std::string indentation() const;
  void add_place(const RawStack& stack, ListedEvent& listed) const;

  Rank rank_;
  int world_size_;
  Nanoseconds start_;
  Locate locate_;
  const OperatorTrace& trace_;
  Nanoseconds time_ = 0;
  format::Position position_{.step = kNoStep};
  std::unordered_map<const RawStack*, std::optional<Frame>> lines_;
  Catalog catalog_;
  Dictionary dictionary_;
  Call call_;
  std::unordered_map<std::uint32_t, std::optional<event::Execution>> runs_;  // by correlation
};

}  // namespace oddrank
