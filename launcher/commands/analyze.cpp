#include <cerrno>
#include <cstring>

#include "launcher/analysis/inputs.h"
#include "launcher/base/console.h"
#include "launcher/commands/policy_options.h"
#include "launcher/commands/report_output.h"
#include "launcher/policy/policy.h"
#include "launcher/supervisor/publisher.h"
#include "launcher/views/rendering.h"

namespace oddrank::cli {
namespace {

struct AnalyzeOptions {
  std::vector<std::string> paths;
  int expected_ranks = 0;
  std::string calls = "auto";
  std::string format = "text";
  PolicyOptions policy;
};

int analyze(const AnalyzeOptions& options) {
  const Policy policy(options.policy);
  const Depth depth = options.calls == "all"      ? Depth::kEveryCall
                      : options.calls == "fewest" ? Depth::kFewestCalls
                                                  : Depth::kUsual;
  std::optional<Report> report =
      analyze_input({options.paths, depth, options.expected_ranks, options.policy.libraries});
  return report ? print_report(std::move(*report), policy, options.format) : exit_status::kSuccess;
}

}  // namespace

Command add_analyze(const CommandLine& line) {
  const auto held = std::make_shared<AnalyzeOptions>();
  AnalyzeOptions& options = *held;
  CLI::App* command =
      add_command(line.app, "analyze", "Report on a run's logs, or on what a job left that ran without oddrank",
                  {"oddrank analyze out --format json", "oddrank analyze out --save-baseline collectives.toml",
                   "oddrank analyze train.log"});
  command
      ->add_option(
          "paths", options.paths,
          "A run's folder, Flight Recorder dumps, the stacks of `attach`, or a job's output (- for standard input)")
      ->required()
      ->type_name("PATH");
  add_format_option(command, options.format);
  command->add_option("--expect-ranks", options.expected_ranks, "How many ranks the job had")
      ->check(CLI::Range(1, static_cast<int>(kMaxWorldSize)).description(""))
      ->type_name("N");
  command
      ->add_option("--calls", options.calls,
                   "Which calls to read: all, the fewest that digests allow, or by the run's size")
      ->check(CLI::IsMember({"all", "fewest", "auto"}))
      ->capture_default_str();
  add_policy_options(command, options.policy);
  const auto perform = [held, command, run_parser = line.app.get_subcommand("run")] {
    apply_settings(*command, *run_parser, held->policy);
    return analyze(*held);
  };
  return {command, perform};
}

}  // namespace oddrank::cli
