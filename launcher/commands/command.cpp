#include "launcher/commands/command.h"

#include <filesystem>
#include "tracer/log/selection.h"

namespace oddrank::cli {
namespace {

// A virtual environment's `bin/oddrank` is often called without activating it, and then means that one's PyTorch.
std::string default_python() {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (std::getenv("VIRTUAL_ENV") != nullptr) return "python3";
  for (fs::path folder = fs::read_symlink("/proc/self/exe", ignored); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (!fs::exists(folder / "pyvenv.cfg", ignored)) continue;
    for (const fs::directory_entry& library : fs::directory_iterator(folder / "lib", ignored)) {
      if (fs::exists(library.path() / "site-packages" / "torch", ignored)) return folder / "bin" / "python3";
    }
  }
  return "python3";
}

}  // namespace

std::string introduce(const std::string& purpose, const std::vector<std::string>& examples) {
  std::string text = examples.size() > 1 ? "Examples:\n" : "Example:\n";
  for (const std::string& example : examples) text += "  " + example + "\n";
  return text + "\n" + purpose + ".\n";
}

// The list of commands shows each one's purpose, and only its own help adds the examples.
CLI::App* add_command(CLI::App& app, const std::string& name, const std::string& purpose,
                      const std::vector<std::string>& examples) {
  CLI::App* command = app.add_subcommand(name, purpose);
  return command->preparse_callback([=](std::size_t) { command->description(introduce(purpose, examples)); });
}

CLI::Validator seconds() {
  const auto check = [](const std::string& text) -> std::string {
    constexpr double kLongest = 1e9;
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    return *end == '\0' && value > 0 && value <= kLongest ? "" : "'" + text + "' is not a positive number of seconds";
  };
  return {check, ""};
}

void add_numbers(CLI::App* command, const std::string& name, std::string& text, const std::string& help) {
  const auto check = [](const std::string& given) -> std::string {
    return !given.empty() && NumberSet::parse(given) ? "" : "'" + given + "' is not a list such as 3, 0,4-7 or 100-";
  };
  command->add_option(name, text, help)->check(CLI::Validator(check, ""))->type_name("LIST");
}

void add_modules(CLI::App* command, std::vector<std::string>& patterns, const std::string& help) {
  command->add_option("--modules,--module", patterns, help + ", such as 'layers.*.attn'; may be repeated")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
}

void add_launch_choice(CLI::App* command, LaunchChoice& choice) {
  CLI::Option* launch =
      command->add_option("--launch", choice.launch, "Which launch, if the run had several (default: the last)")
          ->type_name("N");
  command->add_option("--attempt", choice.attempt, "Which attempt, if the job was restarted")
      ->type_name("N")
      ->excludes(launch);
}

void add_python(CLI::App* command, std::string& python) {
  python = default_python();
  command->add_option("--python", python, "The job's interpreter")->type_name("PATH")->capture_default_str();
}

}  // namespace oddrank::cli
