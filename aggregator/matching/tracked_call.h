// Extends a call with what the aggregator learns of it: its match, its progress and its place in the replay.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "tracer/reader/call.h"

namespace oddrank {

enum class Match : std::uint8_t {
  kPending,
  kMatched,
  kBroken,  // paired with calls that it cannot complete with
};

struct Arrival {
  Rank rank = 0;
  Nanoseconds time = 0;
  const RawStack* site = nullptr;
};

// Shared by calls that have been matched, for BufferlessReplay.
struct Rendezvous {
  int missing = 0;  // how many of the calls the replay has yet to reach
};

enum class Progress : std::uint8_t { kIssued, kStarted, kFinished };

// How far a device had got with each of its communicators when it was given a collective.
struct LaunchMark {
  const Group* group;
  std::uint64_t sequence;
  Op op;
  const RawStack* site;
};
using LaunchMarks = std::vector<LaunchMark>;
inline constexpr std::size_t kMaxLaunchMarks = 16;

struct TrackedCall : Call {
  ThreadId thread = 0;
  Match match = Match::kPending;
  bool is_finished = false;
  Arrival last_partner;  // set when matched

  // These fields are for MPI's wildcards.
  bool was_wildcard = false;  // `peer` is overwritten when the receive completes
  Nanoseconds completed = 0;
  std::uint64_t posted_as = 0;  // counts the receives of its group
  // Of a send: the rank's last call that brought it news of others. Of a receive: the wildcard before it.
  std::shared_ptr<const TrackedCall> forerunner;
  Nanoseconds news_before = 0;  // when the news before that had come

  // These fields are for calls on a device, for which `is_finished` means only that they are enqueued.
  std::shared_ptr<TrackedCall> parent;  // the c10d call that this one serves
  Progress progress = Progress::kIssued;
  Nanoseconds started = 0;  // when the call was seen to start; 0 if it was not
  Nanoseconds reached = 0;  // the same or, if it was never seen running, when it was seen to have finished
  bool is_abandoned = false;
  bool serves_another = false;  // true even if the parent was left out of the excerpt
  bool is_served = false;       // NCCL calls serve this call, and tell of its progress
  bool has_failed = false;
  std::shared_ptr<const LaunchMarks> launched_after;
  // For BufferlessReplay.
  bool awaits_replay = false;
  bool was_awaited = false;
  bool depends_on_timing = false;
  std::shared_ptr<Rendezvous> rendezvous;
};

using CallPtr = std::shared_ptr<TrackedCall>;
using Calls = std::vector<CallPtr>;

inline void meet(std::span<const CallPtr> calls) {
  static const auto complete = std::make_shared<Rendezvous>();
  const auto missing = static_cast<int>(std::ranges::count(calls, true, &TrackedCall::awaits_replay));
  const auto rendezvous = missing != 0 ? std::make_shared<Rendezvous>(Rendezvous{missing}) : complete;
  for (const CallPtr& call : calls) call->rendezvous = rendezvous;
}

// The call as the user knows it: an NCCL call goes by the c10d call above it.
inline const TrackedCall& outermost(const TrackedCall& call) { return call.parent ? *call.parent : call; }

// The ranks that a neighbourhood collective exchanges data with. All members, if the log does not say.
inline Ranks neighbors_of(const Call& call) {
  if (call.has(call_flags::kOperandsDropped)) return call.group->members;
  Ranks neighbors;
  for (const Operand& operand : call.operands) {
    const std::int64_t index = operand.extents.empty() ? -1 : operand.extents.front();
    if (index >= 0 && index < call.group->size()) neighbors.push_back(call.group->member(static_cast<int>(index)));
  }
  return neighbors;
}

inline Ranks ranks_of(const Calls& calls) {
  Ranks ranks;
  ranks.reserve(calls.size());
  for (const CallPtr& call : calls) {
    if (!call->group->repeats_ranks() || std::ranges::count(ranks, call->rank) == 0) ranks.push_back(call->rank);
  }
  return ranks;
}

}  // namespace oddrank
