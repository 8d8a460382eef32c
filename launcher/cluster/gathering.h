// Fetches the other nodes' logs into the run's folder.
#pragma once

#include <filesystem>
#include <vector>

#include "launcher/cluster/hub.h"

namespace oddrank {

// Brings the nodes' logs into the folder, from all at once, and tells each whether it may let go of them.
// What the nodes saw of their ranks goes into the job file, unless it is there already. Returns the logs that came.
std::vector<std::string> gather_logs(const std::vector<Node*>& nodes, const std::filesystem::path& folder,
                                     JobFile& job_file);

}  // namespace oddrank
