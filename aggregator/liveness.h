// Decides whether a running job can go on.
#pragma once

#include "aggregator/result/situation.h"
#include "aggregator/state/job_state.h"

namespace oddrank {

struct Liveness {
  // Ranks whose stacks would settle whether their other threads could end a deadlock.
  Ranks ranks_to_sample;
  Ranks busy_ranks;
  bool cannot_go_on = false;
  // A device can never go on, but its host may yet give up on it.
  bool has_stuck_device = false;
  Nanoseconds longest_wait = 0;
};

// Cheap while ranks make progress, so that it can be asked several times a second.
Liveness assess(JobState& job, Nanoseconds now, Symbolizer& symbolizer, Nanoseconds patience = kDefaultPatience);

}  // namespace oddrank
