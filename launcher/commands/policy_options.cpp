#include "launcher/commands/policy_options.h"

#include <set>

#include "launcher/base/console.h"
#include "launcher/policy/settings_file.h"

namespace oddrank::cli {
namespace {

// These choose the file, or make sense for one run only.
const std::set<std::string> kNoSettings{"help", "config", "no-config", "out", "save-baseline"};

std::vector<std::string> setting_names(const CLI::App& run) {
  std::vector<std::string> names;
  for (const CLI::Option* option : run.get_options()) {
    if (!option->get_lnames().empty() && !kNoSettings.contains(option->get_lnames().front()))
      names.push_back(option->get_lnames().front());
  }
  return names;
}

void give_default(CLI::Option& option, Setting setting, const std::filesystem::path& folder) {
  const auto reject = [&](const std::string& complaint) { throw UsageError(setting.place + ": " + complaint); };
  const std::string type = option.get_type_name();
  const bool is_switch = option.get_expected_max() == 0;
  if (setting.is_switch != is_switch)
    reject("'" + setting.key + (is_switch ? "' is true or false, without quotes" : "' is not true or false"));
  if (type.starts_with("LIST")) setting.words = {CLI::detail::join(setting.words, ",")};
  if (setting.words.size() > 1 && option.get_expected_max() == 1) reject("'" + setting.key + "' takes one value");
  for (std::string& word : setting.words) {
    if (type.starts_with("FILE") || type.starts_with("DIR")) word = (folder / word).lexically_normal();
  }
  try {
    option.add_result(setting.words);
    option.run_callback();
  } catch (const CLI::Error& error) {
    const std::string_view complaint = error.what();
    reject(std::string(complaint.substr(complaint.starts_with("--") ? 2 : 0)));
  }
}

CLI::Validator ratio() {
  const auto check = [](const std::string& text) -> std::string {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    return !text.empty() && *end == '\0' && value >= 0 ? "" : "'" + text + "' is not a ratio, such as 0.1 for a tenth";
  };
  return {check, ""};
}

void add_baseline_options(CLI::App* command, PolicyOptions& policy, const std::string& group) {
  command
      ->add_option("--baseline", policy.baseline,
                   "Fail if a collective was added, dropped or enlarged since this baseline")
      ->type_name("FILE")
      ->group(group);
  command
      ->add_option("--save-baseline", policy.save_baseline,
                   "Save the run's collectives as a baseline, instead of comparing them")
      ->check(CLI::Validator([](const std::string& file) { return file.empty() ? "the name of a file is needed" : ""; },
                             ""))
      ->type_name("FILE")
      ->group(group);
  command
      ->add_option("--baseline-tolerance", policy.baseline_tolerance,
                   "Let sizes differ from the baseline's by this ratio")
      ->check(ratio())
      ->type_name("RATIO")
      ->group(group);
}

}  // namespace

void add_policy_options(CLI::App* command, PolicyOptions& policy, bool with_baseline) {
  const auto to_root = [](const std::string& folder) {
    return (std::filesystem::absolute(folder) / "").lexically_normal().string();
  };
  command
      ->add_option("--library", policy.libraries,
                   "A folder of code that is not yours, such as a cloned framework; may be repeated")
      ->transform(to_root)
      ->type_name("DIR")
      ->allow_extra_args(false);
  const std::string group = "For CI";
  command->add_option("--fail-on", policy.fail_on, "The least severity that makes the exit status 3")
      ->check(CLI::IsMember({"error", "warning"}))
      ->capture_default_str()
      ->group(group);
  if (with_baseline) add_baseline_options(command, policy, group);
  CLI::Option* config =
      command
          ->add_option("--config", policy.settings_file,
                       "Settings and suppressions (default: the nearest oddrank.toml or [tool.oddrank])")
          ->type_name("FILE")
          ->group(group);
  command->add_flag("--no-config")->description("Read no settings file")->excludes(config)->group(group);
}

void apply_settings(CLI::App& command, CLI::App& run, PolicyOptions& policy) {
  std::error_code ignored;
  if (command.count("--no-config") != 0) return;
  const std::optional<std::filesystem::path> file =
      command.count("--config") != 0 ? policy.settings_file : find_settings(std::filesystem::current_path(ignored));
  if (!file) return;
  const Settings settings = read_settings(*file, setting_names(run));
  const std::filesystem::path absolute = std::filesystem::absolute(*file).lexically_normal();
  policy.settings_file = absolute;
  policy.suppressions = settings.suppressions;
  for (const Setting& setting : settings.options) {
    CLI::Option* own = command.get_option_no_throw("--" + setting.key);
    CLI::Option& option = own != nullptr ? *own : *run.get_option("--" + setting.key);
    if (option.count() == 0) give_default(option, setting, absolute.parent_path());
  }
}

}  // namespace oddrank::cli
