// Finds oddrank's own files, and makes the environment that loads them into a job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <map>
#include "launcher/supervisor/run_options.h"

namespace oddrank {

// The version of the CUPTI headers that the recorder was built with; 0 if there were none.
inline constexpr unsigned kCuptiVersion = ODDRANK_CUPTI_VERSION;

std::filesystem::path installation_home();

// This process's environment, with the recorder added after whatever the user preloads.
std::vector<std::string> job_environment(const std::map<std::string, std::string>& own_settings,
                                         const RunOptions& options);

}  // namespace oddrank
