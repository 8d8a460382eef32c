// Reads a TOML file that a person has written, with errors that name the line.
#pragma once

#include <toml++/toml.h>

#include <filesystem>
#include <string>
#include <vector>

namespace oddrank {

// All of these throw UsageError. `what` is the file's role: "the settings file".
toml::table read_toml(const std::filesystem::path& file, std::string_view what);
[[noreturn]] void refuse(const toml::node& node, std::string_view complaint);
void require_known_keys(const toml::table& table, const std::vector<std::string>& known);

// "oddrank.toml:3"
std::string place_of(const toml::node& node);

}  // namespace oddrank
