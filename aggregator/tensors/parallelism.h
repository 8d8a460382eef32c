// Learns from a job's behaviour how it divides its model among the ranks.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "aggregator/tensors/claims.h"

namespace oddrank {

class Parallelism {
 public:
  void add(const Call& call) {
    routes_tokens |= call.op == Op::kAllToAll;
    if (!is_send(call.op)) return;
    const auto [low, high] = std::minmax({pipeline_of(call.rank), pipeline_of(call.group->member(call.peer))});
    if (low != high) joined_to_[high] = low;
  }
  // Whether messages lead from one of these ranks to another, as between the stages of a pipeline.
  [[nodiscard]] bool has_stages_among(const Ranks& ranks) const {
    std::set<Rank> pipelines;
    return !std::ranges::all_of(ranks, [&](Rank rank) { return pipelines.insert(pipeline_of(rank)).second; });
  }
  [[nodiscard]] bool divides_model() const { return routes_tokens || shares_activations || !joined_to_.empty(); }

  bool routes_tokens = false;       // by all-to-all, as to experts
  bool shares_activations = false;  // by a collective within a forward pass
  bool averages_by_hand = false;    // as local SGD does
  bool declares_shards = false;     // as DTensors, or with a framework's marks

 private:
  [[nodiscard]] Rank pipeline_of(Rank rank) const {
    for (auto next = joined_to_.find(rank); next != joined_to_.end(); next = joined_to_.find(rank)) rank = next->second;
    return rank;
  }

  std::map<Rank, Rank> joined_to_;
};

}  // namespace oddrank
