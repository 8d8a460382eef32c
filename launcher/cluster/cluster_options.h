// What the command line knows of jobs on several nodes.
#pragma once

#include <optional>
#include <string>

namespace oddrank {

struct ClusterOptions {
  std::optional<std::string> local_folder;
  std::optional<int> port;
  double node_timeout = 30;
};

struct StatusOptions {
  std::string folder;
  std::string format = "text";
};

int status(const StatusOptions& options);
// A node's collector. The first rank there starts it, so it is no command for users.
int collect();
// Slurm's task epilog. Slurm kills a node's collector with its last task, so this keeps that until the logs are in.
int await_collector();

}  // namespace oddrank
