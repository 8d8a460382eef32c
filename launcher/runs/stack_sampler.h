// Samples the stacks of running ranks.
#pragma once

#include <vector>

#include "launcher/runs/rank_log.h"

namespace oddrank {

struct SampledRank {
  RankLog* log;
  bool samples_itself;
  ThreadId leading_thread = 0;  // set to learn also what that thread waits for, and its frames beneath Python's
};

// Finds out where the threads of running ranks are. A Python rank writes its stacks to its log, which
// must then be read. Others are paused for a moment with ptrace, and their observations updated.
void sample_stacks(const std::vector<SampledRank>& ranks);

}  // namespace oddrank
