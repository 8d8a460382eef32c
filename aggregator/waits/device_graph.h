// Works out which NCCL launches can still start and finish on their devices.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <tuple>

#include "aggregator/state/job_state.h"
#include "aggregator/waits/wait_edge.h"

namespace oddrank {

// The unfinished launches of all ranks. A launch starts when the launches before it have finished, and finishes when
// its peers have made their calls and those calls have started.
class DeviceGraph {
 public:
  struct Node {
    Rank rank;
    const Launch* launch;
    std::vector<std::size_t> after;
    std::vector<WaitEdge> edges;
    bool can_start = false;
    bool can_finish = false;

    [[nodiscard]] bool is_watched() const { return launch->watch != Watch::kNone; }
    // Its stream has reached it, and NCCL holds it behind no other launch.
    [[nodiscard]] bool is_running() const { return launch->has_started() && after.empty(); }
  };
  using EdgeOfCall = std::function<std::optional<WaitEdge>(const CallPtr&)>;

  void build(const JobState& job, Nanoseconds now, const EdgeOfCall& edge_of);
  // Returns whether anything was found able to go on.
  bool propagate(const std::function<bool(const WaitEdge&)>& can_be_met);
  // Leaves in each list of queued calls only the ranks that can never start theirs, if there are any.
  void narrow();

  [[nodiscard]] bool can_start(const QueuedCalls& queued, bool is_one_enough = false) const;
  [[nodiscard]] const Node* find(Rank rank, std::uint64_t launch) const {
    return &nodes_[index_of_.at({rank, launch})];
  }
  // The given launches of the rank, and all launches that they come after, oldest first.
  [[nodiscard]] std::vector<const Node*> leading_to(Rank rank, const std::vector<std::uint64_t>& launches) const;
  // The unfinished launches that hold the call or its counterparts.
  [[nodiscard]] std::vector<const Node*> holding(const Call& call) const;

 private:
  // A collective's group and number; for a message also the sender and the receiver.
  using Meeting = std::tuple<const Group*, std::uint64_t, int, int>;

  static Meeting meeting_of(const Call& call);
  void add_launches(Rank rank, const RankState& state, const EdgeOfCall& edge_of);
  void take_turns(const JobState& job, Nanoseconds now);
  void add_queued_edges(std::size_t index);

  std::vector<Node> nodes_;
  std::map<std::pair<Rank, std::uint64_t>, std::size_t> index_of_;
  std::map<Meeting, std::vector<std::size_t>> meetings_;
  std::map<Meeting, std::shared_ptr<QueuedCalls>> queued_;
};

}  // namespace oddrank
