// Where oddrank's own files are, and how they get into a job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace oddrank {

std::filesystem::path installation_home();

// This process's environment, with the recorder added after whatever the user preloads.
std::vector<std::string> job_environment(const std::filesystem::path& log_folder, std::uint64_t log_limit_bytes);

}  // namespace oddrank
