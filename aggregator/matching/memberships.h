// Keeps who is in which NCCL communicator. No member knows the others, so this is put together from all logs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "aggregator/matching/tracked_call.h"
#include "tracer/reader/events.h"

namespace oddrank {

struct Member {
  Rank rank;
  event::Membership membership;
  CallPtr joining;  // the member's first call
};

// A rank that claimed another rank's place in a communicator, or gave another size for it.
struct PlaceConflict {
  const Group* own;  // stands in for the communicator, with that rank alone
  const Group* contested;
};

struct Memberships {
  std::map<const Group*, std::vector<Member>> members;
  std::vector<PlaceConflict> conflicts;
  // Calls on a grown communicator, whose newcomers know it by another key until all have been read.
  std::map<const Group*, Calls> deferred;
};

}  // namespace oddrank
