#include "launcher/views/rendering.h"

#include <algorithm>
#include <cstdlib>

namespace oddrank {
namespace {

// A checkout that was made without git has no .git, but the CI server says where it is.
SourceTree source_tree_of(const Report& report) {
  std::error_code ignored;
  const std::filesystem::path job_directory = report.job.directory.empty()
                                                  ? std::filesystem::current_path(ignored)
                                                  : std::filesystem::path(report.job.directory);
  const auto is_named_by = [](const char* variable, const std::filesystem::path& folder) {
    std::error_code missing;
    const char* value = std::getenv(variable);
    return value != nullptr && std::filesystem::equivalent(value, folder, missing);
  };
  for (std::filesystem::path folder = job_directory; folder.has_relative_path(); folder = folder.parent_path()) {
    if (std::filesystem::exists(folder / ".git", ignored) || is_named_by("GITHUB_WORKSPACE", folder) ||
        is_named_by("CI_PROJECT_DIR", folder)) {
      return {folder, job_directory};
    }
  }
  return {job_directory, job_directory};
}

}  // namespace

std::string render(const Report& report, std::string_view format, bool use_colour) {
  return std::ranges::find(kFormats, format, &Format::name)->render(report, {use_colour, source_tree_of(report)});
}

}  // namespace oddrank
