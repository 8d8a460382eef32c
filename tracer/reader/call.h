// Defines a call with its ids resolved. Equal groups, types and stacks are one object, so their pointers compare.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tracer/reader/events.h"
#include "tracer/reader/libraries.h"

namespace oddrank {

using Rank = int;
using Ranks = std::vector<Rank>;

// A member of an NCCL communicator whose log has not named it.
inline constexpr Rank kUnknownRank = -1;

struct DataType {
  std::string name;
  std::uint64_t bytes = 0;
  std::vector<format::TypeRun> runs;
  std::uint64_t repeat = 1;
  std::uint32_t flags = 0;
};

struct Group {
  Api api = Api::kMpi;
  std::string name;
  std::string description;
  Ranks members;
  int first_side = 0;
  std::unordered_map<Rank, int> index_of;  // a rank's first index, if it has several devices
  int unknown_members = 0;
  std::uint64_t key = 0;  // in the catalog

  [[nodiscard]] const Library& library() const { return library_of(api); }
  [[nodiscard]] int size() const { return static_cast<int>(members.size()); }
  [[nodiscard]] Rank member(int index) const { return members[static_cast<std::size_t>(index)]; }
  [[nodiscard]] bool is_complete() const { return unknown_members == 0; }
  // Whether some rank is several members, as a process is that drives several devices.
  [[nodiscard]] bool repeats_ranks() const { return std::ssize(index_of) < size() - unknown_members; }
  [[nodiscard]] bool contains(Rank rank) const { return index_of.contains(rank); }

  // Within one group everyone is a peer. Across an intercommunicator, only the other side is.
  [[nodiscard]] bool is_inter() const { return first_side != 0; }
  [[nodiscard]] int first_peer_of(int index) const { return index < first_side ? first_side : 0; }
  [[nodiscard]] int peer_count_of(int index) const {
    return is_inter() && index >= first_side ? first_side : size() - first_side;
  }
};

struct Operand {
  Role role = Role::kData;
  const DataType* type = nullptr;
  std::int64_t count = 0;
  std::vector<std::int64_t> extents;

  bool operator==(const Operand&) const = default;
};

struct Call {
  Rank rank = 0;
  int index = 0;  // among the group's members
  const Group* group = nullptr;
  const RawStack* site = nullptr;
  Nanoseconds time = 0;
  std::uint64_t sequence = 0;
  std::uint64_t digest = 0;
  int peer = kNoPeer;
  int tag = 0;
  std::uint16_t flags = 0;
  Op op = Op::kBarrier;
  Reduction reduction = Reduction::kNone;
  std::vector<Operand> operands;
  const Group* created = nullptr;
  const std::string* module = nullptr;  // by its full name, such as "Net.layers.1"
  std::uint32_t step = kNoStep;
  Phase phase = Phase::kForward;
  Service service = Service::kNone;
  // The thread's call before this one, if the reader keeps track of that.
  const RawStack* previous_site = nullptr;
  Nanoseconds previous_time = 0;
  std::shared_ptr<const Group> lease;  // keeps a group that the catalog may forget

  [[nodiscard]] bool has(std::uint16_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] const Library& library() const { return group->library(); }
  [[nodiscard]] bool reduces() const {
    const bool is_reducing = op == Op::kAllReduce || op == Op::kReduce || op == Op::kReduceScatter;
    return has(call_flags::kArgumentsUnknown) ? is_reducing : reduction != Reduction::kNone;
  }
};

}  // namespace oddrank
