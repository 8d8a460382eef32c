// Follows a job to its end, as its aggregator or as one node's collector, and reports on it.
#pragma once

#include "launcher/job/job.h"
#include "launcher/supervisor/publisher.h"
#include "launcher/supervisor/run_context.h"

namespace oddrank {

// Returns the exit status.
int supervise(RunContext& context, Job& job, Publisher& publisher);

}  // namespace oddrank
