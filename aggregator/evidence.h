#pragma once

#include "aggregator/fate.h"
#include "aggregator/source_map.h"
#include "aggregator/wait_graph.h"

namespace oddrank {

// All that a check looks at.
struct Evidence {
  const World& world;
  const Situation& situation;
  const std::vector<Fate>& fates;
  const WaitGraph& graph;
  SourceMap& sources;

  [[nodiscard]] const Fate& fate(Rank rank) const {
    static const Fate unknown;
    return rank != kUnknownRank ? fates[static_cast<std::size_t>(rank)] : unknown;
  }

  template <class Predicate>
  [[nodiscard]] Ranks ranks_where(Predicate is_wanted) const {
    Ranks ranks;
    for (Rank rank = 0; rank < world.size(); ++rank) {
      if (is_wanted(rank)) ranks.push_back(rank);
    }
    return ranks;
  }
};

}  // namespace oddrank
