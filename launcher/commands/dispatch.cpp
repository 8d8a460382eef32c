#include "launcher/commands/dispatch.h"

#include <algorithm>
#include <iostream>

#include "launcher/base/console.h"
#include "launcher/base/suggestion.h"
#include "launcher/commands/collect.h"
#include "launcher/commands/command.h"

namespace oddrank::cli {
namespace {

void require_known_command(const std::vector<Command>& commands, std::string_view word) {
  std::vector<std::string> names;
  names.reserve(commands.size());
  for (const Command& command : commands) names.push_back(command.parser->get_name());
  if (!word.starts_with('-') && std::ranges::count(names, word) == 0)
    throw UsageError(describe_unknown("command", word, names));
}

}  // namespace

int dispatch(std::span<char*> words) {
  const std::string first = words.size() > 1 ? words[1] : "";
  if (words.size() == 2 && first == "collect") return collect();
  const char* slurm_script = std::getenv("SLURM_SCRIPT_CONTEXT");
  if (first.empty() && slurm_script != nullptr && std::string_view(slurm_script) == "epilog_task")
    return await_collector();

  // The job's words are kept from the parser, which would split those that look like lists.
  const auto separator = first == "run" ? std::ranges::find(words, std::string_view("--")) : words.end();
  const std::vector<std::string> job(separator + (separator != words.end() ? 1 : 0), words.end());

  CLI::App app(
      introduce("Finds the rank that broke a distributed job", {"oddrank run -- torchrun --nproc-per-node 4 train.py",
                                                                "oddrank run -- mpirun -n 4 ./solver", "oddrank demo"}),
      "oddrank");
  app.set_version_flag("--version", "oddrank " ODDRANK_VERSION);
  app.require_subcommand(0, 1);
  const CommandLine line{app, job};
#define COMMAND(name) add_##name(line),
  const std::vector<Command> commands{
#include "launcher/commands/commands.def"
  };
#undef COMMAND
  if (!first.empty()) require_known_command(commands, first);
  try {
    app.parse(static_cast<int>(separator - words.begin()), words.data());
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const std::string command = app.get_subcommands().empty() ? "" : first + " ";
    throw UsageError(std::string(error.what()) + ". See oddrank " + command + "--help");
  }
  for (const Command& command : commands) {
    if (command.parser->parsed()) return command.perform();
  }
  std::cerr << app.help();
  return exit_status::kUsage;
}

}  // namespace oddrank::cli
