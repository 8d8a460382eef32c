// What `oddrank run` can tell, before the job starts, of the nodes and disks that it will use.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace oddrank {

// By a launcher's options, its host file, or the scheduler's allocation. Ranks tell of the other cases.
bool may_span_nodes(const std::vector<std::string>& command);

// A mapped file there would be slow, and not safe from a stalled server.
bool is_on_network_disk(const std::filesystem::path& folder);

}  // namespace oddrank
