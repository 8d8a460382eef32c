// Tells, before a job starts, whether it may span nodes and whether its folder is on a network disk.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace oddrank {

// Judges by a launcher's options, its host file, or the scheduler's allocation. Ranks tell of the other cases.
bool may_span_nodes(const std::vector<std::string>& command);

// A mapped log on a network disk would be slow, and not safe from a stalled server.
bool is_on_network_disk(const std::filesystem::path& folder);

}  // namespace oddrank
