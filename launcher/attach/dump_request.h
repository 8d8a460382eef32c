// Asks running ranks for their Flight Recorder buffers.
#pragma once

#include <filesystem>

#include "launcher/attach/rank_finder.h"

namespace oddrank {

// Each rank writes `folder`/trace_RANK. `home` is oddrank's installation. Returns a note on each rank that does not.
std::vector<std::string> request_dumps(const FoundJob& job, const std::filesystem::path& folder,
                                       const std::filesystem::path& home);

}  // namespace oddrank
