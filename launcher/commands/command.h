// Defines what a command consists of, and the options that several commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <vector>
#include "launcher/runs/launch_choice.h"

namespace oddrank::cli {

struct CommandLine {
  CLI::App& app;
  std::vector<std::string> job;  // the words after the first --
};

struct Command {
  CLI::App* parser;
  // Returns the exit status, or throws UsageError.
  std::function<int()> perform;
};

#define COMMAND(name) Command add_##name(const CommandLine& line);
#include "launcher/commands/commands.def"
#undef COMMAND

// The text that opens a command's help.
std::string introduce(const std::string& purpose, const std::vector<std::string>& examples);
CLI::App* add_command(CLI::App& app, const std::string& name, const std::string& purpose,
                      const std::vector<std::string>& examples);

CLI::Validator seconds();
void add_numbers(CLI::App* command, const std::string& name, std::string& text, const std::string& help);
void add_modules(CLI::App* command, std::vector<std::string>& patterns, const std::string& help);
void add_launch_choice(CLI::App* command, LaunchChoice& choice);
void add_python(CLI::App* command, std::string& python);

}  // namespace oddrank::cli
