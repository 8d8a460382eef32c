#pragma once

#include "aggregator/rank_state.h"
#include "aggregator/source_map.h"

namespace oddrank {

// One blocked thread does not block a rank in which another could still make the call that peers wait for.
bool has_thread_that_may_communicate(const RankState& rank, SourceMap& sources);

}  // namespace oddrank
