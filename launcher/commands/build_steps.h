// Finds the commands by which a CMake build compiles a file and links what contains it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace oddrank {

struct BuildStep {
  std::filesystem::path folder;
  std::string command;
  std::filesystem::path output;
};

struct BuildPlan {
  std::vector<BuildStep> compilations;
  std::vector<BuildStep> links;  // each after those that it needs
};

// Paths are canonical. Only what has been built already is in the plan. Throws UsageError.
BuildPlan plan_rebuild(const std::filesystem::path& build_folder, const std::vector<std::filesystem::path>& sources);

}  // namespace oddrank
