// Holds what the Flight Recorder dumps of one job say, with each stack, group and kind of call stored once.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "launcher/flight_recorder/document.h"
#include "tracer/reader/call.h"

namespace oddrank::flight {

inline constexpr int kMaxRanks = 1 << 17;

struct Tensor {
  std::string type;  // as PyTorch's C++ has it: "Float"
  std::vector<std::int64_t> sizes;

  auto operator<=>(const Tensor&) const = default;
};

struct Operation {
  std::string backend;  // "gloo"
  std::string name;     // "all_reduce", "send 0->1"
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;

  auto operator<=>(const Operation&) const = default;
};

struct GroupName {
  std::string name;
  std::string description;

  auto operator<=>(const GroupName&) const = default;
};

enum class State : std::uint8_t {
  kUnfinished,
  kRetired,  // completed or failed: Gloo before PyTorch 2.16 does not say which
  kCompleted,
};

struct Entry {
  const GroupName* group = nullptr;
  const Operation* operation = nullptr;
  const RawStack* stack = nullptr;
  std::uint64_t sequence = 0;  // among the group's collectives
  std::uint64_t batch = 0;     // equal for messages that were issued together
  Nanoseconds time = 0;        // CLOCK_REALTIME on the rank's host
  State state = State::kUnfinished;
  bool is_message = false;
};

struct Dump {
  std::vector<Entry> entries;  // oldest first
  std::map<std::string, const Ranks*> group_table;
  int least_world_size = 0;
  bool has_wrapped = false;
  // Why its last entries may be missing, or empty.
  std::string damage;
};

class DumpSet {
 public:
  // Keeps the newest `most_entries`. Throws BadDump if nothing of it can be used.
  void add(Rank rank, std::string_view bytes, std::size_t most_entries);

  [[nodiscard]] const std::map<Rank, Dump>& dumps() const { return dumps_; }
  [[nodiscard]] bool has_dropped_entries() const { return has_dropped_entries_; }

 private:
  class Reader;

  std::map<Rank, Dump> dumps_;
  std::set<GroupName> groups_;
  std::set<Operation> operations_;
  std::set<RawStack> stacks_;
  std::map<std::string, Ranks, std::less<>> member_lists_;
  std::size_t held_bytes_ = 0;
  bool has_dropped_entries_ = false;
};

}  // namespace oddrank::flight
