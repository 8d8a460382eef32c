#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <iostream>
#include <span>

#include "launcher/commands.h"
#include "launcher/console.h"
#include "launcher/stored_run.h"
#include "launcher/views/views.h"
#include "tracer/log/selection.h"

namespace oddrank {
namespace {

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

CLI::App* add_run(CLI::App& app, RunOptions& options) {
  CLI::App* command = app.add_subcommand("run", "Run a job, and report what went wrong between its ranks");
  command->footer("Example:\n  oddrank run --out out -- torchrun --nproc-per-node 4 train.py");
  command
      ->add_option("--out", options.out,
                   "Folder for logs and reports; must not hold an earlier run (default: a new one in oddrank-runs)")
      ->type_name("DIR");
  command
      ->add_option(
          "--level", options.level,
          "What to record: communication; also operators, kernels and memory (the default); also tensors' fingerprints")
      ->check(CLI::IsMember({"comm", "ops", "values"}));
  command
      ->add_option("--hang-timeout", options.hang_timeout,
                   "Stop the job when ranks have waited this long for one that is busy")
      ->check(seconds())
      ->type_name("SECONDS");
  command->add_option("--notice-after", options.notice_after, "Show the absent rank's stack after a wait this long")
      ->check(seconds())
      ->type_name("SECONDS")
      ->capture_default_str();
  command->add_flag("--keep-alive", options.keep_alive, "Report a job that hangs, but leave it running for a debugger");
  command
      ->add_option("--grace", options.grace,
                   "Time that the job gets to end after Ctrl-C or SIGTERM, before it is killed")
      ->check(seconds())
      ->type_name("SECONDS")
      ->capture_default_str();
  constexpr std::uint64_t kLargestLogMib = 65536;
  command
      ->add_option("--log-limit", options.log_limit_mib,
                   "Size of each rank's log, beyond which the oldest calls are overwritten")
      ->check(CLI::Range(std::uint64_t{1}, kLargestLogMib))
      ->type_name("MIB")
      ->capture_default_str();
  add_modules(command, options.modules, "Record operators only within these modules");
  add_numbers(command, "--ranks", options.ranks, "Record operators only on these ranks");
  add_numbers(command, "--steps", options.steps, "Record operators only in these steps, which count from 0");
  command
      ->add_option("--check-replicas", options.replica_interval,
                   "Compare replicated parameters every N steps, without the cost of --level values")
      ->check(CLI::Range(1, 1 << 30).description(""))
      ->type_name("N");
  command->add_flag("--guards", options.records_guards, "Record the guards of everything that torch.compile compiles");
  command
      ->add_option("--local-logs", options.cluster.local_folder,
                   "Several nodes: where each keeps its logs until the end (default: $TMPDIR or /tmp)")
      ->type_name("DIR");
  command->add_option("--port", options.cluster.port, "Several nodes: the TCP port that the aggregator listens on")
      ->check(CLI::Range(1, 65535).description(""))
      ->type_name("N");
  command
      ->add_option("--node-timeout", options.cluster.node_timeout,
                   "Several nodes: report a node as lost after this much silence")
      ->check(seconds())
      ->type_name("SECONDS")
      ->capture_default_str();
  command->add_option("command", options.command, "The job, after --")->type_name("COMMAND");
  return command;
}

CLI::App* add_analyze(CLI::App& app, AnalyzeOptions& options) {
  CLI::App* command = app.add_subcommand("analyze", "Print the report of a run again, from its logs");
  command->footer("Example:\n  oddrank analyze out --format json");
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command->add_option("--format", options.format, "Format of the report")
      ->check(CLI::IsMember({"text", "json", "junit", "html"}))
      ->capture_default_str();
  return command;
}

CLI::App* add_show(CLI::App& app, ShowOptions& options) {
  CLI::App* command = app.add_subcommand("show", "Print one rank's log");
  command->footer("Examples:\n  oddrank show out --rank 1 --around default:58\n  oddrank show out --per-rank texts");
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
  return command;
}

CLI::App* add_summary(CLI::App& app, SummaryOptions& options) {
  CLI::App* command = app.add_subcommand("summary", "Print each module's collectives, time and memory, across ranks");
  command->footer("Example:\n  oddrank summary out --steps 10-");
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command->add_option("--attempt", options.attempt, "Which launch, if the job was restarted (default: the last)")
      ->type_name("N");
  command->add_option("--format", options.format, "Format of the summary")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  add_numbers(command, "--steps,--step", options.steps, "Only these steps");
  add_modules(command, options.modules, "Only these modules");
  return command;
}

CLI::App* add_diff(CLI::App& app, DiffOptions& options) {
  CLI::App* command = app.add_subcommand("diff", "Find the first operator at which two runs, or two ranks, diverge");
  command->footer("Examples:\n  oddrank diff eager compiled --tolerance 1e-5\n  oddrank diff out --rank 0 --rank 1");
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
  return command;
}

CLI::App* add_status(CLI::App& app, StatusOptions& options) {
  CLI::App* command = app.add_subcommand("status", "Show where the ranks of a running job are, and who waits for whom");
  command->footer("Example:\n  oddrank status out");
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command->add_option("--format", options.format, "Format of the status")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  return command;
}

CLI::App* add_export(CLI::App& app, ExportOptions& options) {
  CLI::App* command = app.add_subcommand("export", "Write one Perfetto timeline of all ranks");
  command->footer("Example:\n  oddrank export out --output timeline.pftrace");
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command
      ->add_option("-o,--output", options.output, "The file to write (default: timeline.pftrace in the run's folder)")
      ->type_name("FILE");
  command->add_option("--attempt", options.attempt, "Which launch, if the job was restarted (default: the last)")
      ->type_name("N");
  add_numbers(command, "--ranks,--rank", options.ranks, "Only these ranks");
  add_numbers(command, "--steps,--step", options.steps, "Only these steps");
  return command;
}

CLI::App* add_debug_build(CLI::App& app, DebugBuildOptions& options) {
  CLI::App* command =
      app.add_subcommand("debug-build", "Recompile some files of a CMake build with -g -O0, and relink");
  command->footer("Examples:\n  oddrank debug-build build src/halo.cpp\n  oddrank debug-build build --restore");
  command->add_option("folder", options.folder, "A finished Ninja or Make build")->required()->type_name("BUILD_DIR");
  CLI::Option* sources = command->add_option("files", options.sources, "The source files")->type_name("FILE");
  command->add_flag("--dry-run", options.is_dry_run, "Only print what would be done");
  command->add_flag("--restore", options.restores, "Put the optimised files back")->excludes(sources);
  return command;
}

int dispatch(std::span<char*> words) {
  if (words.size() == 2 && std::string_view(words[1]) == "collect") return collect();

  CLI::App app("Finds the rank that broke a distributed job.", "oddrank");
  app.footer("Examples:\n  oddrank run -- torchrun --nproc-per-node 4 train.py\n  oddrank run -- mpirun -n 4 ./solver");
  app.set_version_flag("--version", "oddrank " ODDRANK_VERSION);
  app.require_subcommand(0, 1);
  RunOptions run_options;
  AnalyzeOptions analyze_options;
  ShowOptions show_options;
  std::string python = "python3";
  CLI::App* run_command = add_run(app, run_options)->positionals_at_end();
  const CLI::App* analyze_command = add_analyze(app, analyze_options);
  const CLI::App* show_command = add_show(app, show_options);
  SummaryOptions summary_options;
  const CLI::App* summary_command = add_summary(app, summary_options);
  DiffOptions diff_options;
  const CLI::App* diff_command = add_diff(app, diff_options);
  StatusOptions status_options;
  const CLI::App* status_command = add_status(app, status_options);
  ExportOptions export_options;
  const CLI::App* export_command = add_export(app, export_options);
  DebugBuildOptions debug_build_options;
  const CLI::App* debug_build_command = add_debug_build(app, debug_build_options);
  CLI::App* prepare_command =
      app.add_subcommand("prepare", "Build the recorder for a Python and its PyTorch now, instead of on first use");
  prepare_command->footer("Example:\n  oddrank prepare --python .venv/bin/python");
  prepare_command->add_option("--python", python, "The interpreter")->type_name("PATH")->capture_default_str();

  CLI::App* doctor_command =
      app.add_subcommand("doctor", "Say what can be recorded on this machine, and how to get the rest");
  doctor_command->footer("Example:\n  oddrank doctor --python .venv/bin/python");
  doctor_command->add_option("--python", python, "The job's interpreter")->type_name("PATH")->capture_default_str();

  // The job's words are kept from the parser, which would split those that look like lists.
  const bool is_run = words.size() > 1 && std::string_view(words[1]) == "run";
  const auto separator = is_run ? std::ranges::find(words, std::string_view("--")) : words.end();
  try {
    app.parse(static_cast<int>(separator - words.begin()), words.data());
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(std::string(error.what()) + ". See oddrank --help");
  }
  if (*run_command) {
    if (!run_options.command.empty())
      throw UsageError("put -- before the job's command, as in: oddrank run -- " + run_options.command.front() +
                       " ...");
    if (separator != words.end()) run_options.command.assign(separator + 1, words.end());
    return run(run_options);
  }
  if (*analyze_command) return analyze(analyze_options);
  if (*show_command) return show(show_options);
  if (*summary_command) return summary(summary_options);
  if (*diff_command) return diff(diff_options);
  if (*status_command) return status(status_options);
  if (*export_command) return export_timeline(export_options);
  if (*debug_build_command) return debug_build(debug_build_options);
  if (*prepare_command) return prepare(python);
  if (*doctor_command) return doctor(python);
  std::cerr << app.help();
  return exit_status::kUsage;
}

}  // namespace
}  // namespace oddrank

int main(int argc, char** argv) {
  try {
    return oddrank::dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const oddrank::NothingRecorded& error) {
    oddrank::say(error.what());
    return oddrank::exit_status::kInconclusive;
  } catch (const std::exception& error) {
    oddrank::say(error.what());
    return oddrank::exit_status::kUsage;
  }
}
