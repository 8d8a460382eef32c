// The options of the commands that read a run's logs.
#include "launcher/commands/options.h"
#include "launcher/views/html_report.h"

namespace oddrank::cli {
namespace {

Command add_show(CLI::App& app) {
  const auto held = std::make_shared<ShowOptions>();
  ShowOptions& options = *held;
  CLI::App* command =
      add_command(app, "show", "Print one rank's log",
                  {"oddrank show out --rank 1 --around default:58", "oddrank show out --per-rank texts"});
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command->add_option("--rank", options.rank, "The rank")->type_name("N");
  command->add_option("--attempt", options.attempt, "Which launch, if the job was restarted (default: the last)")
      ->type_name("N");
  command->add_option("--format", options.format, "Text, or one JSON object a line")
      ->check(CLI::IsMember({"text", "jsonl"}))
      ->capture_default_str();
  command
      ->add_option("--around", options.around,
                   "Only the events near this collective, or near the report's N-th finding")
      ->type_name("GROUP:CALL|N");
  add_numbers(command, "--steps,--step", options.steps, "Only these steps");
  add_modules(command, options.modules, "Only what happened within these modules");
  command->add_option("--kinds,--kind", options.kinds, "Only these kinds of event, such as op,module,call,kernel")
      ->delimiter(',')
      ->type_name("LIST")
      ->allow_extra_args(false);
  command->add_option("--per-rank", options.per_rank_folder, "Write one file for each rank into this folder")
      ->type_name("DIR");
  return {command, [held] { return show(*held); }};
}

Command add_summary(CLI::App& app) {
  const auto held = std::make_shared<SummaryOptions>();
  SummaryOptions& options = *held;
  CLI::App* command = add_command(app, "summary", "Print each module's collectives, time and memory, across ranks",
                                  {"oddrank summary out --steps 10-"});
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command->add_option("--attempt", options.attempt, "Which launch, if the job was restarted (default: the last)")
      ->type_name("N");
  command->add_option("--format", options.format, "Format of the summary")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  add_numbers(command, "--steps,--step", options.steps, "Only these steps");
  add_modules(command, options.modules, "Only these modules");
  return {command, [held] { return summary(*held); }};
}

Command add_diff(CLI::App& app) {
  const auto held = std::make_shared<DiffOptions>();
  DiffOptions& options = *held;
  CLI::App* command =
      add_command(app, "diff", "Find the first operator at which two runs, or two ranks, diverge",
                  {"oddrank diff eager compiled --tolerance 1e-5", "oddrank diff out --rank 0 --rank 1"});
  command->add_option("folders", options.folders, "Two runs' folders, or one with two ranks")
      ->required()
      ->expected(1, 2)
      ->type_name("DIR");
  command
      ->add_option("--rank", options.ranks,
                   "The rank of both runs; twice, the rank of each (default: every rank with its like)")
      ->type_name("N")
      ->allow_extra_args(false);
  command
      ->add_option("--tolerance", options.tolerance, "Compare L1 norms to this relative difference, not exact hashes")
      ->type_name("RATIO");
  command->add_option("--format", options.format, "Format of the result")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  add_numbers(command, "--steps,--step", options.steps, "Only these steps");
  add_modules(command, options.modules, "Only within these modules");
  return {command, [held] { return diff(*held); }};
}

Command add_status(CLI::App& app) {
  const auto held = std::make_shared<StatusOptions>();
  StatusOptions& options = *held;
  CLI::App* command = add_command(app, "status", "Show where the ranks of a running job are, and who waits for whom",
                                  {"oddrank status out"});
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command->add_option("--format", options.format, "Format of the status")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  return {command, [held] { return status(*held); }};
}

Command add_export(CLI::App& app) {
  const auto held = std::make_shared<ExportOptions>();
  ExportOptions& options = *held;
  CLI::App* command = add_command(app, "export", "Write one Perfetto timeline of all ranks",
                                  {"oddrank export out --output timeline.pftrace"});
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command
      ->add_option("-o,--output", options.output, "The file to write (default: timeline.pftrace in the run's folder)")
      ->type_name("FILE");
  command->add_option("--attempt", options.attempt, "Which launch, if the job was restarted (default: the last)")
      ->type_name("N");
  add_numbers(command, "--ranks,--rank", options.ranks, "Only these ranks");
  add_numbers(command, "--steps,--step", options.steps, "Only these steps");
  return {command, [held] { return export_timeline(*held); }};
}

}  // namespace

std::vector<Command> add_reading_commands(CLI::App& app) {
  return {add_show(app), add_summary(app), add_diff(app), add_status(app), add_export(app)};
}

}  // namespace oddrank::cli
