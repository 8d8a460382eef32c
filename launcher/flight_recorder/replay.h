// Replays the calls of Flight Recorder dumps into the aggregator, so that the usual checks judge them.
#pragma once

#include "aggregator/result/finding.h"
#include "launcher/flight_recorder/imported_job.h"

namespace oddrank::flight {

enum class Extent : std::uint8_t {
  kEveryCall,
  // As if each rank were held up by its first unfinished collective, and those queued behind it did not exist.
  kUpToFirstUnfinished,
};

// Tells the aggregator of the calls, as logs would have.
Diagnosis replay(const ImportedJob& job, Extent extent);

// Whether a later dump could have shown the call that the finding misses.
bool rests_on_absence(const Finding& finding);

}  // namespace oddrank::flight
