// Runs `oddrank run` as a collector node, when another node is the aggregator.
#pragma once

#include "launcher/cluster/invitation.h"
#include "launcher/job/job.h"
#include "launcher/supervisor/run_context.h"

namespace oddrank {

// What `oddrank run` does on each node but the first: it is that node's collector. Returns the exit status.
int serve_as_collector(const Invitation& aggregator, RunContext& context, Job& job);

}  // namespace oddrank
