#include "launcher/commands/run_options.h"

#include "launcher/base/console.h"

namespace oddrank::cli {

void add_recording_options(CLI::App* command, RunOptions& options) {
  command
      ->add_option(
          "--level", options.level,
          "What to record: communication; also operators, kernels and memory (the default); also tensors' fingerprints")
      ->check(CLI::IsMember({"comm", "ops", "values"}));
  constexpr std::uint64_t kLargestLogMib = 65536;
  command
      ->add_option("--log-limit", options.log_limit_mib,
                   "Size of each rank's log, beyond which the oldest calls are overwritten")
      ->check(CLI::Range(std::uint64_t{1}, kLargestLogMib))
      ->type_name("MIB")
      ->capture_default_str();
  add_modules(command, options.modules, "Record operators only within these modules");
  add_numbers(command, "--ranks", options.ranks, "Record operators and kernels only on these ranks");
  add_numbers(command, "--steps", options.steps,
              "Record operators and kernels only in these steps, which count from 0");
  command
      ->add_option("--kernel-times", options.kernel_times,
                   "In which steps to take the durations of kernels, which slows those steps down")
      ->check(CLI::IsMember({"sample", "all", "none"}))
      ->capture_default_str();
  command
      ->add_option("--check-replicas", options.replica_interval,
                   "Compare replicated parameters every N steps, or never with 0 (default: ever more rarely)")
      ->check(CLI::Range(0, 1 << 30).description(""))
      ->type_name("N");
  command->add_flag("--guards", options.records_guards, "Record the guards of everything that torch.compile compiles");
  command
      ->add_option("--local-logs", options.cluster.local_folder,
                   "Several nodes: where each keeps its logs until the end (default: $TMPDIR or /tmp)")
      ->type_name("DIR");
  command->add_option("--port", options.cluster.port, "Several nodes: the TCP port that the aggregator listens on")
      ->check(CLI::Range(1, 65535).description(""))
      ->type_name("N");
}

void add_supervision_options(CLI::App* command, RunOptions& options) {
  command
      ->add_option("--hang-timeout", options.hang_timeout,
                   "Stop the job when ranks have waited, or nothing has moved, for this long")
      ->check(seconds())
      ->type_name("SECONDS");
  command->add_option("--notice-after", options.notice_after, "Show the absent rank's stack after a wait this long")
      ->check(seconds())
      ->type_name("SECONDS")
      ->capture_default_str();
  command
      ->add_option("--patience", options.patience,
                   "Time that stuck ranks get, if a timeout, a thread or the program's polling might still free them")
      ->check(seconds())
      ->type_name("SECONDS")
      ->capture_default_str();
  command
      ->add_option("--settle", options.settle,
                   "Time that ranks must have been blocked before a deadlock counts as proved")
      ->check(seconds())
      ->type_name("SECONDS")
      ->capture_default_str();
  command
      ->add_option("--stop", options.stop,
                   "End ranks that are stuck, or only observe and exit with the job's own status")
      ->check(CLI::IsMember({"stuck", "never"}))
      ->capture_default_str();
  command
      ->add_option("--node-timeout", options.cluster.node_timeout,
                   "Several nodes: report a node as lost after this much silence")
      ->check(seconds())
      ->type_name("SECONDS")
      ->capture_default_str();
  command
      ->add_option("--stream", options.alerts.stream,
                   "Append each finding to this file as it is made, as a line of JSON")
      ->type_name("FILE")
      ->group("For operators");
  command
      ->add_option("--on-finding", options.alerts.command,
                   "Run this program for each finding, without a shell, with the finding's JSON as its input")
      ->type_name("COMMAND")
      ->group("For operators");
  command
      ->add_option("--metrics", options.alerts.metrics,
                   "Keep this file up to date with metrics in Prometheus's text format")
      ->type_name("FILE")
      ->group("For operators");
  command
      ->add_option("--expect-ranks", options.expected_ranks,
                   "The run is inconclusive if fewer ranks than this are recorded")
      ->check(CLI::Range(1, static_cast<int>(kMaxWorldSize)).description(""))
      ->type_name("N");
}

void require_consistent_level(const RunOptions& options) {
  const bool is_restricted = !options.modules.empty() || !options.ranks.empty() || !options.steps.empty();
  if (options.level == "comm" && (is_restricted || options.records_guards || options.replica_interval > 0)) {
    throw UsageError(
        "--modules, --ranks, --steps, --guards and --check-replicas concern operators, which --level comm does not "
        "record");
  }
}

}  // namespace oddrank::cli
