// Records as readers see them: decoded, validated, with text resolved.
#pragma once

#include <compare>
#include <string>
#include <variant>
#include <vector>

#include "tracer/log/format.h"

namespace oddrank {

struct RawFrame {
  FrameKind kind = FrameKind::kPython;
  std::string file;
  std::string function;
  std::uint64_t position = 0;

  auto operator<=>(const RawFrame&) const = default;
};

// Innermost frame first.
using RawStack = std::vector<RawFrame>;

namespace event {

struct Identity : format::Identity {
  std::string job;
};

struct Site {
  SiteId id = 0;
  RawStack stack;
};

struct Type : format::Type {
  std::vector<format::TypeRun> signature;
  std::string name;
};

struct Group : format::Group {
  std::vector<format::RankRun> members;
  std::string name;
  std::string description;
};

struct Note {
  NoteKind kind = NoteKind::kRemark;
  std::string text;
};

struct Operand {
  Role role = Role::kData;
  TypeId type = 0;
  std::int64_t count = 0;
  std::vector<std::int64_t> extents;
};

struct Call : format::Call {
  std::vector<Operand> operands;
};

struct Done : format::Done {
  std::string error;
};

struct Wait : format::Wait {
  std::vector<CallId> ids;
};

using Resume = format::Resume;
using LeaveGroup = format::LeaveGroup;

struct Life : format::Life {
  std::string text;
  RawStack stack;
};

struct Name {
  NameId id = 0;
  std::string text;
};

struct Membership : format::Membership {
  std::string name;
  std::string device_identity;
};

struct Launch : format::Launch {
  std::vector<CallId> after;
};

struct Synchronize : format::Synchronize {
  std::vector<CallId> ids;
};

using Abandon = format::Abandon;
using OutOfMemory = format::OutOfMemory;
using DeviceWork = format::DeviceWork;
using Execution = format::Execution;
using Allocation = format::Allocation;

struct MemoryUse : format::MemoryUse {
  std::vector<format::Holder> held;
};

struct Enter : format::Enter {
  std::vector<std::uint64_t> arguments;
};

struct Leave : format::Leave {
  std::vector<std::uint64_t> results;
};

using Fingerprint = format::Fingerprint;

struct Compilation : format::Compilation {
  std::string function;
  std::string detail;
};

struct Layout : format::Layout {
  std::vector<format::Axis> axes;
};

struct Replicas : format::Replicas {
  std::vector<format::Replica> tensors;
  std::string settings;
  std::vector<format::Training> training;  // empty, or one for each tensor
};

struct Hazard : format::Hazard {
  std::string text;
};

// Records of the life lane are missing here. They are not a rank's last words, which the ring goes round.
struct LifeGap {
  std::uint64_t records = 0;
};

// Records of the activity lane are missing here.
struct ActivityGap {
  std::uint64_t records = 0;
};

// Communication records are missing here, overwritten or damaged.
struct Gap {
  std::uint64_t records = 0;
};

}  // namespace event

struct Event {
  Nanoseconds time = 0;
  std::variant<event::Identity, event::Site, event::Type, event::Group, event::Note, event::Call, event::Done,
               event::Wait, event::Resume, event::LeaveGroup, event::Life, event::Gap, event::Name, event::Membership,
               event::Launch, event::Synchronize, event::Abandon, event::OutOfMemory, event::DeviceWork,
               event::Execution, event::Allocation, event::MemoryUse, event::ActivityGap, event::Enter, event::Leave,
               event::Fingerprint, event::Compilation, event::Layout, event::Replicas, event::Hazard, event::LifeGap>
      body;
};

inline std::vector<int> expand(const std::vector<format::RankRun>& runs) {
  std::vector<int> ranks;
  for (const format::RankRun& run : runs) {
    for (std::uint32_t step = 0; step < run.count; ++step) {
      ranks.push_back(run.first + static_cast<int>(step) * run.stride);
    }
  }
  return ranks;
}

}  // namespace oddrank
