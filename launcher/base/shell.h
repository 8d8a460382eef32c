// Splits and runs the shell commands that build tools write.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace oddrank {

// Undoes quoting. Nothing is expanded.
std::vector<std::string> split_words(std::string_view command);

// Whether the command succeeded. Its output is the user's to see.
bool run_in(const std::filesystem::path& folder, const std::string& command);
// Returns the command's standard output, if it succeeded.
std::optional<std::string> output_of(const std::filesystem::path& folder, const std::string& command);

std::string read_file(const std::filesystem::path& file);

}  // namespace oddrank
