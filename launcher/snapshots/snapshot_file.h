// Stores one host's snapshot, and merges those of several.
#pragma once

#include <filesystem>
#include <optional>

#include "launcher/snapshots/snapshot.h"

namespace oddrank {

// Throws UsageError.
void store_snapshot(const Snapshot& snapshot, const std::filesystem::path& folder);

// Each path is a snapshot's file, or a folder of them. Nothing if there is none. Throws UsageError.
std::optional<Snapshot> load_snapshots(const std::vector<std::string>& paths);

}  // namespace oddrank
