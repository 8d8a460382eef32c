#include <fmt/format.h>

#include "launcher/base/console.h"
#include "launcher/cluster/reach.h"
#include "launcher/commands/policy_options.h"
#include "launcher/job/job_process.h"
#include "launcher/runs/status_exchange.h"
#include "launcher/supervisor/collector_node.h"
#include "launcher/supervisor/installation.h"
#include "launcher/supervisor/supervisor.h"
#include "report/formats.h"

namespace oddrank::cli {
namespace {

// A fault in oddrank must not take the job with it.
int wait_unsupervised(JobProcess& job, const RunOptions& options, const std::exception& error) {
  say(fmt::format("the job is no longer watched, and runs on: {}", error.what()));
  while (!job.exit_status()) {
    const auto interruption = job.wait(kSecond);
    if (interruption && !interruption->has_reached_job) job.pass_on(interruption->signal);
  }
  return job.exit_status() != 0 || !options.may_stop() ? *job.exit_status() : exit_status::kInconclusive;
}

int supervise(RunContext& context, JobProcess& job, const Publisher& publisher) {
  if (context.options.cluster.port || may_span_nodes(context.options.command)) context.lead();
  std::variant<Report, Invitation> outcome = Supervisor(context, job, publisher).watch();
  if (const auto* aggregator = std::get_if<Invitation>(&outcome)) {
    const int status = serve_as_collector(*aggregator, context, job);
    context.tidy();
    return status;
  }
  context.tidy();
  remove_status_files(context.folder);
  const Report& report = std::get<Report>(outcome);
  const int status = publisher.conclude(report, context.folder);
  if (!context.hub.nodes().empty()) {
    const std::string place = fmt::format("  Logs and reports: {} on {}\n", printable(context.folder.path().string()),
                                          printable(context.job_file.host));
    context.hub.tell_all(message::Farewell{render_text(report) + place, render_verdict(report) + place, status});
  }
  return status;
}

int run(const RunOptions& options) {
  if (options.command.empty())
    throw UsageError("no command to run. Example: oddrank run -- torchrun --nproc-per-node 4 train.py");
  const bool is_restricted = !options.modules.empty() || !options.ranks.empty() || !options.steps.empty();
  if (options.level == "comm" && (is_restricted || options.records_guards || options.replica_interval)) {
    throw UsageError(
        "--modules, --ranks, --steps, --guards and --check-replicas concern operators, which --level comm does not "
        "record");
  }
  if (options.grace && !options.may_stop()) throw UsageError("--grace kills the job, which --stop never rules out");
  const Publisher publisher(options);
  RunContext context(options);
  std::optional<JobProcess> job;
  try {
    job.emplace(options.command, job_environment(context.settings(), options));
  } catch (const UsageError&) {
    context.release();
    throw;
  }

  try {
    return supervise(context, *job, publisher);
  } catch (const std::exception& error) {
    return wait_unsupervised(*job, options, error);
  }
}

}  // namespace

Command add_run(const CommandLine& line) {
  const auto held = std::make_shared<RunOptions>();
  RunOptions& options = *held;
  CLI::App* command = add_command(line.app, "run", "Run a job, and report what went wrong between its ranks",
                                  {"oddrank run --out out -- torchrun --nproc-per-node 4 train.py",
                                   "oddrank run --fail-on warning -- mpirun -n 4 ./solver"});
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
  command->add_flag("--keep-alive", options.keep_alive, "Report a job that hangs, but leave it running for a debugger");
  command
      ->add_option("--grace", options.grace,
                   "Kill the job this long after Ctrl-C or SIGTERM (default: wait for as long as it lives)")
      ->check(seconds())
      ->type_name("SECONDS");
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
  add_policy_options(command, options.policy);
  command
      ->add_flag("--github", options.reports_to_github, "Annotate lines, and write the job summary, in GitHub Actions")
      ->group("For CI");
  command->positionals_at_end();
  command->add_option("command", options.command, "The job, after --")->type_name("COMMAND");
  const auto perform = [held, command, job = line.job] {
    if (!held->command.empty())
      throw UsageError("put -- before the job's command, as in: oddrank run -- " + held->command.front() + " ...");
    held->command = job;
    apply_settings(*command, *command, held->policy);
    return run(*held);
  };
  return {command, perform};
}

}  // namespace oddrank::cli
