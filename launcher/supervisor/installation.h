// Where oddrank's own files are, and how they get into a job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <map>
#include "launcher/supervisor/run_options.h"

namespace oddrank {

// Of the headers that the recorder was built with; 0 if there were none.
inline constexpr unsigned kCuptiVersion = ODDRANK_CUPTI_VERSION;

std::filesystem::path installation_home();

// This process's environment, with the recorder added after whatever the user preloads.
std::vector<std::string> job_environment(const std::map<std::string, std::string>& own_settings,
                                         const RunOptions& options);

}  // namespace oddrank
