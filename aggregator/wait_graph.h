#pragma once

#include <map>
#include <memory>
#include <vector>

#include "aggregator/fate.h"
#include "aggregator/source_map.h"

namespace oddrank {

// The ranks that must still act before a call can complete.
struct Need {
  CallPtr call;
  std::shared_ptr<const Ranks> ranks;  // shared by all who wait in one collective
  bool is_met_by_any = false;
  bool is_hopeless = false;  // one of them has destroyed the group
  bool is_certain = true;    // false if a missing stretch of log could hold the counterpart
};

struct Blockage {
  Wait wait;
  std::vector<Need> needs;  // empty if nothing that the logs show holds it up
  bool ends_with_any = false;
  bool may_end_by_itself = false;
};

// Who waits for whom, across all groups and point-to-point calls, and who can therefore never go on.
class WaitGraph {
 public:
  // Without `sources`, a rank counts as blocked as soon as one of its threads is.
  WaitGraph(const World& world, const std::vector<Fate>& fates, const Situation& situation, SourceMap* sources);

  [[nodiscard]] const std::vector<Blockage>& blockages(Rank rank) const { return node(rank).blockages; }
  // Blocked for good. Ranks that have left are not stuck, though they cannot act either.
  [[nodiscard]] bool is_stuck(Rank rank) const { return !node(rank).can_act && !node(rank).has_left; }
  [[nodiscard]] bool has_left(Rank rank) const { return node(rank).has_left; }
  [[nodiscard]] bool has_busy_thread(Rank rank) const { return node(rank).has_busy_thread; }
  // A thread in the background may wait all day while the rank is at work.
  [[nodiscard]] bool is_waiting(Rank rank) const { return node(rank).is_waiting; }
  [[nodiscard]] Ranks stuck_ranks() const;
  // The needs of a stuck rank that cannot be met.
  [[nodiscard]] std::vector<const Need*> unmet_needs(Rank rank) const;
  // How long the rank has been waiting with no sign of progress; 0 if it is not waiting.
  [[nodiscard]] Nanoseconds waited(Rank rank) const { return node(rank).waited; }
  [[nodiscard]] const MessageMatcher::Snapshot& open_messages(const GroupState& group) const;

 private:
  struct Node {
    std::vector<Blockage> blockages;
    bool has_left = false;
    bool has_busy_thread = false;
    bool is_waiting = false;
    bool can_act = false;
    Nanoseconds waited = 0;
  };

  [[nodiscard]] const Node& node(Rank rank) const { return nodes_[static_cast<std::size_t>(rank)]; }
  Node build_node(Rank rank, const Fate& fate, const Situation& situation, SourceMap* sources);
  Blockage analyse(const Wait& wait);
  std::optional<Need> need_of(const CallPtr& call);
  std::optional<Need> need_of_collective(const CallPtr& call, const GroupState& group);
  std::optional<Need> need_of_message(const CallPtr& call, const GroupState& group);
  [[nodiscard]] bool can_be_met(const Need& need) const;
  [[nodiscard]] bool can_end(const Blockage& blockage) const;
  void propagate();

  const World& world_;
  std::vector<Node> nodes_;
  std::map<std::pair<const GroupState*, std::uint64_t>, std::optional<Need>> collective_needs_;
  std::map<const Group*, std::shared_ptr<const Ranks>> member_lists_;
  mutable std::map<const GroupState*, MessageMatcher::Snapshot> snapshots_;
};

}  // namespace oddrank
