#include <sys/stat.h>

#include <fstream>

#include "launcher/base/console.h"
#include "launcher/commands/run_options.h"
#include "launcher/supervisor/installation.h"
#include "launcher/supervisor/run_context.h"
#include "report/json_text.h"

namespace oddrank::cli {
namespace {

int print_environment(const RunOptions& options, bool as_json) {
  require_consistent_level(options);
  const RunContext context(options);
  const std::filesystem::path secret = context.folder.path() / kWatchInvitationFile;
  umask(S_IRWXG | S_IRWXO);
  std::ofstream(secret) << context.hub.invitation().to_text() << "\n";
  Json json = Json::object();
  std::string script;
  for (const std::string& entry : job_environment(context.settings(), options)) {
    const std::string name = entry.substr(0, entry.find('='));
    const std::string value = entry.substr(name.size() + 1);
    const char* own = std::getenv(name.c_str());
    if (own != nullptr && value == own && !name.starts_with("ODDRANK_")) continue;
    json[name] = value;
    script += "export " + name + "=" + shell_word(value) + "\n";
  }
  if (!write_to(stdout, as_json ? dump(json, 2) : script)) throw UsageError("cannot write the variables");
  return exit_status::kSuccess;
}

}  // namespace

Command add_env(const CommandLine& line) {
  const auto held = std::make_shared<std::pair<RunOptions, std::string>>(RunOptions{}, "shell");
  CLI::App* command =
      add_command(line.app, "env", "Print the environment variables that record a job, for `oddrank watch`",
                  {"oddrank env out --format json", "oddrank env out > variables.sh"});
  command->add_option("folder", held->first.out, "Folder for logs and reports; must not hold an earlier run")
      ->required()
      ->type_name("DIR");
  command->add_option("--format", held->second, "Lines for a shell, or one JSON object")
      ->check(CLI::IsMember({"shell", "json"}))
      ->capture_default_str();
  add_recording_options(command, held->first);
  return {command, [held] { return print_environment(held->first, held->second == "json"); }};
}

}  // namespace oddrank::cli
