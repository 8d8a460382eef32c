#include <fmt/format.h>

#include "launcher/base/console.h"
#include "launcher/base/progress.h"
#include "launcher/commands/command.h"
#include "launcher/runs/call_reader.h"
#include "launcher/runs/stored_run.h"
#include "report/listings/module_table.h"
#include "tracer/reader/notation.h"

namespace oddrank::cli {
namespace {

struct SummaryOptions {
  std::string folder;
  LaunchChoice choice;
  std::string format = "text";
  std::string steps;
  std::vector<std::string> modules;
};

int summary(const SummaryOptions& options) {
  const StoredRun run(options.folder, options.choice);
  ModuleTable table(*NumberSet::parse(options.steps), options.modules);
  DwarfSymbolizer symbolizer;
  Ranks ranks;
  Ranks wrapped;
  bool is_whole = std::ssize(run.attempt().logs) == run.attempt().state.size();
  Catalog catalog;
  auto progress = std::make_unique<ProgressLine>();
  progress->begin("adding up", run.attempt().logs.size());
  for (const auto& [rank, log] : run.attempt().logs) {
    CallReader reader(catalog, rank, run.attempt().state.size());
    const RankTrace trace(log.reader, symbolizer, [&](Event&& event) { reader.add(std::move(event)); });
    table.add(rank, trace.operators);
    for (const Call& call : reader.calls) table.add(call);
    ranks.push_back(rank);
    if (trace.operators.has_gap() || reader.has_gap) wrapped.push_back(rank);
    is_whole &= trace.damage.empty();
    progress->advance();
  }
  progress.reset();
  const std::vector<const ModuleRow*> rows = table.rows();
  if (rows.empty())
    throw NothingRecorded("the logs hold no operator and no collective, or none that these options select");
  if (!write_to(stdout, options.format == "json" ? render_modules_json(rows) : render_modules_text(rows, ranks)))
    throw UsageError("cannot write the summary");
  if (!wrapped.empty())
    say(fmt::format("the oldest records of {} have been overwritten. --steps can select those that are whole",
                    name_ranks(wrapped)));
  if (!is_whole) say("a log is missing or damaged, so these totals are incomplete");
  return is_whole ? exit_status::kSuccess : exit_status::kInconclusive;
}

}  // namespace

Command add_summary(const CommandLine& line) {
  const auto held = std::make_shared<SummaryOptions>();
  SummaryOptions& options = *held;
  CLI::App* command = add_command(line.app, "summary", "Print each module's collectives, time and memory, across ranks",
                                  {"oddrank summary out --steps 10-"});
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  add_launch_choice(command, options.choice);
  command->add_option("--format", options.format, "Format of the summary")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  add_numbers(command, "--steps,--step", options.steps, "Only these steps");
  add_modules(command, options.modules, "Only these modules");
  return {command, [held] { return summary(*held); }};
}

}  // namespace oddrank::cli
