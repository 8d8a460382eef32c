// Decides whether a running job can go on.
#pragma once

#include "aggregator/result/situation.h"
#include "aggregator/state/job_state.h"

namespace oddrank {

// Ranks are stuck by all that the logs show, but something that the logs cannot show might still free them.
struct Doubt {
  enum class Kind : std::uint8_t {
    kDevice,   // a host may give up on its device
    kThread,   // a thread in library code may call the program's
    kTimeout,  // a group's own timeout is about to fire
  };
  Kind kind;
  Ranks ranks;
  Nanoseconds unchanged_since;  // the patience counts from here
};

struct Liveness {
  // Ranks whose stacks would settle whether their other threads could end a deadlock.
  Ranks ranks_to_sample;
  Ranks busy_ranks;
  bool cannot_go_on = false;
  std::optional<Doubt> doubt;
  Nanoseconds longest_wait = 0;
};

struct WaitingTimes {
  Nanoseconds settling = kSettlingTime;
  Nanoseconds patience = kDefaultPatience;
};

// Cheap while ranks make progress, so that it can be asked several times a second.
Liveness assess(JobState& job, Nanoseconds now, Symbolizer& symbolizer, WaitingTimes times = {});

}  // namespace oddrank
