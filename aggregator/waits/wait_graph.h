// Builds the graph of waits between ranks, from which deadlocks and stalls are found.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "aggregator/result/source_map.h"
#include "aggregator/waits/device_graph.h"
#include "aggregator/waits/rank_outcome.h"

namespace oddrank {

struct BlockedThread {
  Wait wait;
  std::vector<WaitEdge> edges;  // empty if nothing that the logs show holds it up
  bool ends_with_any = false;
  bool may_end_by_itself = false;
  std::vector<const DeviceGraph::Node*> launches;      // oldest first, if it is the device that is held up
  bool is_connecting = false;                          // the thread is inside NCCL, with calls yet to be launched
  std::vector<const DeviceGraph::Node*> may_end_with;  // it may be enough that one of these finishes
};

// Who waits for whom, across all groups and point-to-point calls, and who can therefore never go on.
class WaitGraph {
 public:
  enum class Inferences : bool { kAll, kOnlyCertain };

  // Without `sources`, a rank counts as blocked as soon as one of its threads is.
  WaitGraph(const JobState& job, const std::vector<RankOutcome>& outcomes, const Situation& situation,
            SourceMap* sources, Inferences inferences = Inferences::kAll);

  [[nodiscard]] const std::vector<BlockedThread>& blocked_threads(Rank rank) const {
    return node(rank).blocked_threads;
  }
  // Whether the rank is blocked for good. Ranks that have left are not stuck, though they cannot act either.
  [[nodiscard]] bool is_stuck(Rank rank) const {
    return (!node(rank).can_act || has_stuck_device(rank)) && !node(rank).has_left;
  }
  // Whether the rank's device can never go on, although its host is not known to be blocked.
  [[nodiscard]] bool has_stuck_device(Rank rank) const { return node(rank).has_stuck_device; }
  // Whether the rank's device is busy with other kernels, and has yet to get to the calls that were launched.
  [[nodiscard]] bool is_behind_kernel(Rank rank) const { return node(rank).is_behind_kernel; }
  [[nodiscard]] const DeviceGraph& devices() const { return devices_; }
  [[nodiscard]] bool has_left(Rank rank) const { return node(rank).has_left; }
  [[nodiscard]] bool has_busy_thread(Rank rank) const { return node(rank).has_busy_thread; }
  // Whether the rank as a whole waits. A thread in the background may wait all day while the rank is at work.
  [[nodiscard]] bool is_waiting(Rank rank) const { return node(rank).is_waiting; }
  [[nodiscard]] Ranks stuck_ranks() const;
  // The wait edges of a stuck rank that cannot be met.
  [[nodiscard]] std::vector<const WaitEdge*> unmet_edges(Rank rank) const;
  // How long the rank has been waiting with no sign of progress; 0 if it is not waiting.
  [[nodiscard]] Nanoseconds waited(Rank rank) const { return node(rank).waited; }
  [[nodiscard]] const MessageMatcher::Snapshot& open_messages(const GroupState& group) const;
  // NCCL carries out some collectives as sends and receives, which other members may answer with their own. The calls
  // of such a group can no longer be paired.
  [[nodiscard]] bool is_mixed(const GroupState& group) const;
  // A member has gone on to another world and kept the group. Its further calls on the group are not recorded.
  [[nodiscard]] bool is_outlived(const GroupState& group) const;
  [[nodiscard]] bool is_unpairable(const GroupState& group) const { return is_mixed(group) || is_outlived(group); }

 private:
  struct Node {
    std::vector<BlockedThread> blocked_threads;
    bool has_left = false;
    bool has_busy_thread = false;
    bool is_waiting = false;
    bool can_act = false;
    bool has_stuck_device = false;
    bool is_behind_kernel = false;
    Nanoseconds waited = 0;
  };

  [[nodiscard]] const Node& node(Rank rank) const {
    static const Node unknown{.can_act = true};
    return rank != kUnknownRank ? nodes_[static_cast<std::size_t>(rank)] : unknown;
  }
  Node build_node(Rank rank, const RankOutcome& outcome, const Situation& situation, SourceMap* sources);
  BlockedThread analyse(Rank rank, const Wait& wait);
  BlockedThread analyse_detaching(Rank rank, const Wait& wait);
  std::optional<BlockedThread> analyse_device(Rank rank, const RankOutcome& outcome);
  void allow_for_buffering(BlockedThread& blocked) const;
  std::optional<WaitEdge> edge_of(const CallPtr& call);
  std::optional<WaitEdge> own_edge_of(const CallPtr& call);
  std::optional<WaitEdge> edge_of_collective(const CallPtr& call, const GroupState& group);
  std::optional<WaitEdge> edge_of_message(const CallPtr& call, const GroupState& group);

  // These are in host_waits.cpp.
  BlockedThread analyse_thread(Rank rank, const ThreadActivity& thread);
  BlockedThread analyse_launching(Rank rank, const Wait& wait);
  BlockedThread analyse_leaving(Rank rank, const Wait& wait);
  void link_connections();
  std::optional<WaitEdge> edge_of_joining(const Call& joining, const CallPtr& parent);

  [[nodiscard]] bool can_be_met(const WaitEdge& edge) const;
  [[nodiscard]] bool can_end(const BlockedThread& blocked) const;
  void propagate();

  const JobState& job_;
  Inferences inferences_;
  std::vector<Node> nodes_;
  DeviceGraph devices_;
  std::map<std::pair<const GroupState*, std::uint64_t>, std::optional<WaitEdge>> collective_edges_;
  std::map<const Group*, std::shared_ptr<const Ranks>> member_lists_;
  std::map<const Group*, std::optional<WaitEdge>> joining_edges_;
  std::map<const GroupState*, std::shared_ptr<const Ranks>> staying_members_;
  mutable std::map<const GroupState*, MessageMatcher::Snapshot> snapshots_;
  mutable std::map<const GroupState*, bool> mixed_;
};

}  // namespace oddrank
