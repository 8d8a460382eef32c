#include <algorithm>
#include <iostream>
#include <span>

#include "launcher/commands/options.h"
#include "launcher/base/console.h"
#include "launcher/base/suggestion.h"
#include "launcher/runs/stored_run.h"

namespace oddrank::cli {
namespace {

void require_known_command(const std::vector<Command>& commands, std::string_view word) {
  std::vector<std::string> names;
  names.reserve(commands.size());
  for (const Command& command : commands) names.push_back(command.parser->get_name());
  if (!word.starts_with('-') && std::ranges::count(names, word) == 0)
    throw UsageError(describe_unknown("command", word, names));
}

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
  std::vector<Command> commands = add_job_commands(app, job);
  std::ranges::move(add_reading_commands(app), std::back_inserter(commands));
  std::ranges::move(add_setup_commands(app), std::back_inserter(commands));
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

}  // namespace
}  // namespace oddrank::cli

int main(int argc, char** argv) {
  try {
    return oddrank::cli::dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const oddrank::NothingRecorded& error) {
    oddrank::say(error.what());
    return oddrank::exit_status::kInconclusive;
  } catch (const std::exception& error) {
    oddrank::say(error.what());
    return oddrank::exit_status::kUsage;
  }
}
