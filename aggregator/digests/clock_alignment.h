#pragma once

#include <map>

#include "aggregator/digests/block_digests.h"

namespace oddrank {

using ClockOffsets = std::map<ClockId, std::int64_t>;

// Adds the offsets that follow from the known ones: ranks leave a barrier, or the like, at about one moment.
void align_clocks(const Tally& tally, ClockOffsets& offsets);

}  // namespace oddrank
