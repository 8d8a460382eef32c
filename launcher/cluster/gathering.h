#pragma once

#include <filesystem>
#include <vector>

#include "launcher/cluster/hub.h"

namespace oddrank {

// Brings the nodes' logs into the folder, from all at once, and tells each whether it may let go of them.
// What they saw of their ranks goes into the record, unless that has it already. Returns the logs that came.
std::vector<std::string> gather_logs(const std::vector<Node*>& nodes, const std::filesystem::path& folder,
                                     JobFile& record);

}  // namespace oddrank
