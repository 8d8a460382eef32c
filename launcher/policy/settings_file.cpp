#include "launcher/policy/settings_file.h"

#include <fmt/format.h>
#include <algorithm>

#include "aggregator/result/finding.h"
#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "launcher/base/suggestion.h"
#include "launcher/policy/toml_file.h"

namespace oddrank {
namespace {

constexpr std::string_view kOwnSettings = "oddrank.toml";
constexpr std::string_view kProjectSettings = "pyproject.toml";

// Other tools' parts of the file may be beyond this parser, and that must not keep a job from starting.
bool has_own_table(const std::filesystem::path& project_file) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(project_file, ignored)) return false;
  try {
    return static_cast<bool>(read_toml(project_file, "the settings file").at_path("tool.oddrank"));
  } catch (const UsageError&) {
    return read_file(project_file).find("tool.oddrank") != std::string::npos;
  }
}

std::vector<const toml::node*> items_of(const toml::node& node) {
  if (!node.is_array()) return {&node};
  std::vector<const toml::node*> items;
  for (const toml::node& item : *node.as_array()) items.push_back(&item);
  return items;
}

std::string word_of(const toml::node& node, std::string_view key) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* number = node.as_integer()) return std::to_string(number->get());
  if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  refuse(node, fmt::format("'{}' takes text, a number, true or false", key));
}

std::vector<std::string> texts_of(const toml::table& table, std::string_view key) {
  const toml::node* node = table.get(key);
  if (node == nullptr) return {};
  std::vector<std::string> texts;
  for (const toml::node* item : items_of(*node)) texts.push_back(item->is_string() ? item->as_string()->get() : "");
  if (texts.empty() || std::ranges::count(texts, "") != 0)
    refuse(*node, fmt::format("'{}' takes text in quotes, or a list of such, and cannot be empty", key));
  return texts;
}

Suppression read_suppression(const toml::node& node, const std::vector<std::string>& option_names) {
  const toml::table* table = node.as_table();
  if (table == nullptr) refuse(node, "each suppression is a table: write [[suppress]], then its kind and its reason");
  for (const auto& [key, value] : *table) {
    if (key != "modules" && std::ranges::count(option_names, key.str()) != 0) {
      refuse(value, fmt::format("'{}' is no part of a suppression. In TOML, a key belongs to the heading above it: "
                                "move this line above the first suppression",
                                key.str()));
    }
  }
  require_known_keys(*table, {"kind", "file", "module", "reason"});
  Suppression suppression{texts_of(*table, "kind"), texts_of(*table, "file"), texts_of(*table, "module"),
                          (*table)["reason"].value_or(std::string())};
  std::vector<std::string> kinds(kFindingKinds.size());
  std::ranges::transform(kFindingKinds, kinds.begin(), &FindingKindTraits::name);
  for (const std::string& kind : suppression.kinds) {
    if (std::ranges::count(kinds, kind) == 0) refuse(*table->get("kind"), describe_unknown("kind", kind, kinds));
  }
  if (suppression.kinds.empty() && suppression.files.empty() && suppression.modules.empty())
    refuse(node, "a suppression needs a kind, a file or a module, or it would hide everything");
  constexpr std::string_view kBlank = " \t\r\n";
  suppression.reason.erase(suppression.reason.find_last_not_of(kBlank) + 1);
  if (suppression.reason.empty()) refuse(node, "a suppression needs a reason: add reason = \"...\"");
  return suppression;
}

}  // namespace

std::optional<std::filesystem::path> find_settings(const std::filesystem::path& folder) {
  std::error_code ignored;
  const bool is_in_project_file = has_own_table(folder / kProjectSettings);
  if (std::filesystem::exists(folder / kOwnSettings, ignored)) {
    if (is_in_project_file)
      say(fmt::format("{} is used, and [tool.oddrank] beside it is not", (folder / kOwnSettings).string()));
    return folder / kOwnSettings;
  }
  if (is_in_project_file) return folder / kProjectSettings;
  if (!folder.has_relative_path() || std::filesystem::exists(folder / ".git", ignored)) return std::nullopt;
  return find_settings(folder.parent_path());
}

Settings read_settings(const std::filesystem::path& file, std::vector<std::string> option_names) {
  const toml::table document = read_toml(file, "the settings file");
  const toml::table* table = document.at_path("tool.oddrank").as_table();
  if (table == nullptr && file.filename() == kProjectSettings)
    throw UsageError(fmt::format("{} has no [tool.oddrank] table", file.string()));
  if (table != nullptr && file.filename() == kOwnSettings && document.size() > 1)
    refuse(*table, "some settings are within [tool.oddrank] and others outside it. Choose one way");
  if (table == nullptr) table = &document;

  option_names.emplace_back("suppress");
  require_known_keys(*table, option_names);
  Settings settings{file};
  for (const auto& [key, value] : *table) {
    std::vector<std::string> words;
    for (const toml::node* item : items_of(value)) {
      key == "suppress" ? settings.suppressions.push_back(read_suppression(*item, option_names))
                        : words.push_back(word_of(*item, key.str()));
    }
    if (!words.empty())
      settings.options.push_back({std::string(key.str()), words, value.is_boolean(), place_of(value)});
  }
  return settings;
}

}  // namespace oddrank
