#pragma once

#include <memory>
#include <vector>

#include "tracer/log/call.h"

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

struct TrackedCall : Call {
  ThreadId thread = 0;
  Match match = Match::kPending;
  bool is_finished = false;
  Arrival last_partner;  // set when matched
};

using CallPtr = std::shared_ptr<TrackedCall>;
using Calls = std::vector<CallPtr>;

inline Ranks ranks_of(const Calls& calls) {
  Ranks ranks;
  ranks.reserve(calls.size());
  for (const CallPtr& call : calls) ranks.push_back(call->rank);
  return ranks;
}

}  // namespace oddrank
