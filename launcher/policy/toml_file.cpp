#include "launcher/policy/toml_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "launcher/base/suggestion.h"

namespace oddrank {

toml::table read_toml(const std::filesystem::path& file, std::string_view what) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(file, ignored);
  if (is_folder || access(file.c_str(), R_OK) != 0)
    throw UsageError(
        fmt::format("cannot read {} {}: {}", what, file.string(), std::strerror(is_folder ? EISDIR : errno)));
  const std::string text = read_file(file);
  if (text.find('\0') != std::string::npos)
    throw UsageError(fmt::format("{} is not UTF-8 text, as TOML must be. Save it as UTF-8", file.string()));
  try {
    return toml::parse(text, file.string());
  } catch (const toml::parse_error& error) {
    throw UsageError(fmt::format("{}:{}: {}", file.string(), error.source().begin.line, error.description()));
  }
}

std::string place_of(const toml::node& node) {
  return fmt::format("{}:{}", node.source().path ? *node.source().path : "", node.source().begin.line);
}

void refuse(const toml::node& node, std::string_view complaint) {
  throw UsageError(fmt::format("{}: {}", place_of(node), complaint));
}

void require_known_keys(const toml::table& table, const std::vector<std::string>& known) {
  for (const auto& [key, value] : table) {
    if (std::ranges::count(known, key.str()) == 0) refuse(value, describe_unknown("key", key.str(), known));
  }
}

}  // namespace oddrank
