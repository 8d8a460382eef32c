// Declares the two ways in which a job, rather than a user, runs the oddrank program.
#pragma once

namespace oddrank {

// Runs a node's collector. The first rank on that node starts it.
int collect();
// Runs as Slurm's task epilog. Slurm kills a node's collector with its last task, so this waits until the logs are in.
int await_collector();

}  // namespace oddrank
