#include <fmt/core.h>

#include "launcher/console.h"
#include "launcher/installation.h"
#include "launcher/supervisor.h"
#include "report/formats.h"

namespace oddrank {
namespace {

// A fault in oddrank must not take the job with it.
int wait_unsupervised(JobProcess& job, const std::exception& error) {
  say(fmt::format("the job is no longer watched, and runs on: {}", error.what()));
  while (!job.exit_status()) {
    const auto interruption = job.wait(kSecond);
    if (interruption && !interruption->has_reached_job) job.pass_on(interruption->signal);
  }
  return job.exit_status() != 0 ? *job.exit_status() : exit_status::kInconclusive;
}

}  // namespace

int run(const RunOptions& options) {
  if (options.command.empty())
    throw UsageError("no command to run. Example: oddrank run -- torchrun --nproc-per-node 4 train.py");
  const bool is_restricted = !options.modules.empty() || !options.ranks.empty() || !options.steps.empty();
  if (options.level == "comm" && (is_restricted || options.records_guards || options.replica_interval)) {
    throw UsageError(
        "--modules, --ranks, --steps, --guards and --check-replicas concern operators, which --level comm does not "
        "record");
  }
  const Publisher publisher(options);
  const RunFolder folder = RunFolder::claim(options.out);
  std::error_code ignored;
  const JobRecord record{options.command, std::filesystem::current_path(ignored), options.level};
  std::optional<JobProcess> job;
  try {
    if (!RunFolder::write(folder.job_file(), record.to_text())) throw UsageError("choose another folder with --out");
    job.emplace(options.command, job_environment(folder.logs(), options));
  } catch (const UsageError&) {
    folder.release();
    throw;
  }
  try {
    return publisher.conclude(Supervisor(options, folder, record, *job, publisher).watch(), folder);
  } catch (const std::exception& error) {
    return wait_unsupervised(*job, error);
  }
}

}  // namespace oddrank
