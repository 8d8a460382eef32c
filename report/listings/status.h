// Renders what `oddrank status` says of a job.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aggregator/overview.h"

namespace oddrank {

struct JobStatus {
  Stop stop = Stop::kStillRunning;
  std::optional<int> exit_status;
  int attempt = 0;  // 0 before any rank has been seen
  int nodes = 0;
  std::vector<std::string> lost_nodes;
  std::string directory;
  Overview overview;
};

std::string render_status_text(const JobStatus& status);
std::string render_status_json(const JobStatus& status);

}  // namespace oddrank
