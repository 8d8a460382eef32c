#pragma once

#include "launcher/cluster/ticket.h"
#include "launcher/job_process.h"
#include "launcher/run_site.h"

namespace oddrank {

// What `oddrank run` does on each node but the first: it is that node's collector. Returns the exit status.
int follow(const Ticket& aggregator, RunSite& site, JobProcess& job);

}  // namespace oddrank
