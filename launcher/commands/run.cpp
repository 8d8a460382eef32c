#include <fmt/format.h>

#include "launcher/base/console.h"
#include "launcher/cluster/reach.h"
#include "launcher/commands/policy_options.h"
#include "launcher/commands/run_options.h"
#include "launcher/job/job_process.h"
#include "launcher/supervisor/installation.h"
#include "launcher/supervisor/supervise.h"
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

int run(const RunOptions& options) {
  if (options.command.empty())
    throw UsageError("no command to run. Example: oddrank run -- torchrun --nproc-per-node 4 train.py");
  require_consistent_level(options);
  if (options.grace && !options.may_stop()) throw UsageError("--grace kills the job, which --stop never rules out");
  Publisher publisher(options);
  RunContext context(options);
  std::optional<JobProcess> job;
  try {
    job.emplace(options.command, job_environment(context.settings(), options));
  } catch (const UsageError&) {
    context.release();
    throw;
  }

  try {
    if (options.cluster.port || may_span_nodes(options.command)) context.lead();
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
  add_recording_options(command, options);
  add_supervision_options(command, options);
  command->add_flag("--keep-alive", options.keep_alive, "Report a job that hangs, but leave it running for a debugger");
  command
      ->add_option("--grace", options.grace,
                   "Kill the job this long after Ctrl-C or SIGTERM (default: wait for as long as it lives)")
      ->check(seconds())
      ->type_name("SECONDS");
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
