// Decides whether a rank with a blocked thread could still communicate through another thread.
#pragma once

#include "aggregator/result/source_map.h"
#include "aggregator/state/rank_state.h"

namespace oddrank {

// Whether the thread waits, itself or through the autograd thread that runs its backward pass.
bool is_held_up(const RankState& rank, ThreadId thread, SourceMap* sources);

// One blocked thread does not block a rank in which another could still make the call that peers wait for.
bool has_thread_that_may_communicate(const RankState& rank, SourceMap& sources);

// Whether a thread is in library code that might yet call the program's, as an event loop or a timer does.
bool has_unknown_thread(const RankState& rank, SourceMap& sources);

}  // namespace oddrank
