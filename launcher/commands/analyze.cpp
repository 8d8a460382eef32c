#include <cerrno>
#include <cstring>

#include "launcher/analysis/analysis.h"
#include "launcher/base/console.h"
#include "launcher/commands/policy_options.h"
#include "launcher/policy/policy.h"
#include "launcher/supervisor/publisher.h"
#include "launcher/views/rendering.h"

namespace oddrank::cli {
namespace {

struct AnalyzeOptions {
  std::string folder;
  std::string calls = "auto";
  std::string format = "text";
  PolicyOptions policy;
};

int analyze(const AnalyzeOptions& options) {
  const Policy policy(options.policy);
  const Depth depth = options.calls == "all"      ? Depth::kEveryCall
                      : options.calls == "fewest" ? Depth::kFewestCalls
                                                  : Depth::kUsual;
  std::optional<Report> report = analyze_input(options.folder, depth);
  if (!report) return exit_status::kSuccess;
  policy.review(*report);
  policy.check_baseline(*report);
  if (!write_to(stdout, render(*report, options.format, wants_colour(stdout))))
    throw UsageError(std::string("cannot write the report: ") + std::strerror(errno));
  return exit_status_of(*report);
}

}  // namespace

Command add_analyze(const CommandLine& line) {
  const auto held = std::make_shared<AnalyzeOptions>();
  AnalyzeOptions& options = *held;
  CLI::App* command =
      add_command(line.app, "analyze", "Print the report of a run again, from its logs",
                  {"oddrank analyze out --format json", "oddrank analyze out --save-baseline collectives.toml"});
  command->add_option("folder", options.folder, "The run's folder, or Flight Recorder dumps")
      ->required()
      ->type_name("DIR");
  std::vector<std::string> formats(kFormats.size());
  std::ranges::transform(kFormats, formats.begin(), &Format::name);
  command->add_option("--format", options.format, "Format of the report")
      ->check(CLI::IsMember(formats))
      ->capture_default_str();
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
