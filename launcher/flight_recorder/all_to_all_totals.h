// Checks the sizes of the all_to_all calls in Flight Recorder dumps.
#pragma once

#include "aggregator/result/source_map.h"
#include "launcher/flight_recorder/imported_job.h"

namespace oddrank::flight {

// A dump lacks an all_to_all's splits, but what all ranks send must add up to what they expect.
std::optional<Finding> find_uneven_totals(const ImportedJob& job, SourceMap& sources);

}  // namespace oddrank::flight
