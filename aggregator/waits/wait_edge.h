// Defines the edges of the wait graph, each of which leads from a call to the ranks that it waits for.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "aggregator/matching/tracked_call.h"

namespace oddrank {

// Counterparts that have been launched, but that their devices have yet to get to.
struct QueuedCalls {
  std::vector<std::size_t> launches;  // in the DeviceGraph
  Ranks ranks;
};

// The ranks that must still act before a call can complete.
struct WaitEdge {
  CallPtr call;
  std::shared_ptr<const Ranks> ranks;  // shared by all who wait in one collective
  bool is_met_by_any = false;
  bool is_hopeless = false;                   // one of the ranks has destroyed the group
  bool is_certain = true;                     // false if a missing stretch of log could hold the counterpart
  bool is_binding = true;                     // false if the call may well complete without them
  std::shared_ptr<const QueuedCalls> queued;  // if it is their devices that must act
  // The edge follows not from the call, but from the wait's going on. So it holds only while the group is at rest.
  bool is_inferred = false;
  std::shared_ptr<const std::vector<WaitEdge>> alternatives;  // edges, with this one, of which any may be enough
};

// A wait goes on, so at least one of these edges holds it up. The first edge then stands for them all.
inline void bind_one_of(std::span<WaitEdge> edges, bool is_certain) {
  if (edges.empty()) return;
  const auto alternatives = std::make_shared<const std::vector<WaitEdge>>(edges.begin(), edges.end());
  for (WaitEdge& edge : edges) {
    is_certain &= edge.is_certain;
    edge.is_binding = &edge == &edges.front();
    edge.is_inferred = true;
  }
  edges.front().is_certain = is_certain;
  edges.front().alternatives = alternatives;
}

// Other collectives may return early on some members, so a late one that is still running could free them.
inline bool needs_every_member(const Call& call) {
  const bool is_partial = call.op == Op::kScan || call.op == Op::kExclusiveScan || is_among_neighbors(call.op);
  return !is_rooted(call.op) && !is_partial;
}

}  // namespace oddrank
