// What the declarations of the commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <vector>

#include "launcher/commands/commands.h"

namespace oddrank::cli {

struct Command {
  CLI::App* parser;
  std::function<int()> perform;
};

// `job` is what follows the first --.
std::vector<Command> add_job_commands(CLI::App& app, const std::vector<std::string>& job);
std::vector<Command> add_reading_commands(CLI::App& app);
std::vector<Command> add_setup_commands(CLI::App& app);

// The text that opens a command's help.
std::string introduce(const std::string& purpose, const std::vector<std::string>& examples);
CLI::App* add_command(CLI::App& app, const std::string& name, const std::string& purpose,
                      const std::vector<std::string>& examples);

CLI::Validator seconds();
void add_numbers(CLI::App* command, const std::string& name, std::string& text, const std::string& help);
void add_modules(CLI::App* command, std::vector<std::string>& patterns, const std::string& help);

}  // namespace oddrank::cli
