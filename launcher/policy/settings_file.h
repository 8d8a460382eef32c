// Finds and reads the settings in oddrank.toml, or under [tool.oddrank] in pyproject.toml.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "launcher/policy/policy_options.h"

namespace oddrank {

// A default for the option of the same name. The option's parser checks the value.
struct Setting {
  std::string key;
  std::vector<std::string> words;
  bool is_switch;  // true or false
  std::string place;
};

struct Settings {
  std::filesystem::path file;
  std::vector<Setting> options;
  std::vector<Suppression> suppressions;
};

// Finds the nearest settings file in this folder or above it, but not above the root of its repository.
std::optional<std::filesystem::path> find_settings(const std::filesystem::path& folder);
// Throws UsageError.
Settings read_settings(const std::filesystem::path& file, std::vector<std::string> option_names);

}  // namespace oddrank
