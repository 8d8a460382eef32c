// Sums up where the ranks of a running job are, whether or not anything is wrong.
#pragma once

#include "aggregator/result/situation.h"
#include "aggregator/state/job_state.h"

namespace oddrank {

struct Overview {
  struct Waiting {
    Ranks ranks;
    Ranks awaited;  // empty if every peer has made its call
    std::string call;
    Nanoseconds longest = 0;
  };
  struct Step {
    std::uint32_t number;
    Ranks ranks;
  };

  int ranks = 0;
  std::vector<Step> steps;
  std::vector<Location> locations;
  std::vector<Waiting> waits;  // waits for a rank that is at work come first, then the longest
};

Overview take_overview(JobState& job, const Situation& situation, Symbolizer& symbolizer);

}  // namespace oddrank
