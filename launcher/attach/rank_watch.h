// Watches the ranks of a job from outside for a moment, to see where they are and whether they move.
#pragma once

#include "launcher/attach/rank_finder.h"
#include "launcher/snapshots/snapshot.h"

namespace oddrank {

// With a timeout, it watches for that long, unless all ranks have moved before. Throws UsageError.
Snapshot watch_ranks(const FoundJob& job, const Processes& all, std::optional<Nanoseconds> timeout);

}  // namespace oddrank
