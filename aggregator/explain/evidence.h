// Bundles what the checks and the explanations may look at.
#pragma once

#include "aggregator/result/source_map.h"
#include "aggregator/waits/rank_outcome.h"
#include "aggregator/waits/wait_graph.h"
#include "tracer/reader/operator_trace.h"

namespace oddrank {

// What a JobState does not keep: a rank's operators, which are too many, and the program's text.
class Histories {
 public:
  virtual ~Histories() = default;
  // Returns the rank's operators, or null if there are none.
  virtual const OperatorTrace* of(Rank rank) = 0;
  // Returns the frame's line of source text, which is empty if it is not known.
  virtual std::string source_of(const Frame& frame) = 0;
  // Returns the lines that lead up to the frame's, which is the last, with their indentation.
  virtual std::vector<std::string> source_up_to(const Frame& frame) = 0;
};

// Makes a source map that knows the folders which the ranks have reported as libraries, beside these.
SourceMap source_map_of(const JobState& job, Symbolizer& symbolizer, std::vector<std::string> roots = {});

// All that a check looks at.
struct Evidence {
  const JobState& job;
  const Situation& situation;
  const std::vector<RankOutcome>& outcomes;
  const WaitGraph& graph;
  SourceMap& sources;
  Histories* histories = nullptr;

  [[nodiscard]] const RankOutcome& outcome(Rank rank) const {
    static const RankOutcome unknown;
    return rank != kUnknownRank ? outcomes[static_cast<std::size_t>(rank)] : unknown;
  }

  [[nodiscard]] TensorFaults tensor_faults() const {
    return job.replicas().faults(job.parallelism(), situation.stop == Stop::kStillRunning);
  }
  template <class Predicate>
  [[nodiscard]] Ranks ranks_where(Predicate is_wanted) const {
    Ranks ranks;
    for (Rank rank = 0; rank < job.size(); ++rank) {
      if (is_wanted(rank)) ranks.push_back(rank);
    }
    return ranks;
  }
};

}  // namespace oddrank
