#include <fmt/core.h>

#include "launcher/cluster/reach.h"
#include "launcher/base/console.h"
#include "launcher/supervisor/collector_node.h"
#include "launcher/supervisor/installation.h"
#include "launcher/runs/status_exchange.h"
#include "launcher/supervisor/supervisor.h"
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

int supervise(RunSite& site, JobProcess& job, const Publisher& publisher) {
  if (site.options.cluster.port || may_span_nodes(site.options.command)) site.lead();
  std::variant<Report, Ticket> outcome = Supervisor(site, job, publisher).watch();
  if (const auto* aggregator = std::get_if<Ticket>(&outcome)) {
    const int status = follow(*aggregator, site, job);
    site.tidy();
    return status;
  }
  site.tidy();
  remove_status_files(site.folder);
  const Report& report = std::get<Report>(outcome);
  const int status = publisher.conclude(report, site.folder);
  if (!site.hub.nodes().empty()) {
    site.hub.tell_all(
        message::Farewell{fmt::format("{}  Logs and reports: {} on {}\n", render_text(report),
                                      printable(site.folder.path().string()), printable(site.record.host)),
                          status});
  }
  return status;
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
  RunSite site(options);
  std::optional<JobProcess> job;
  try {
    job.emplace(options.command, job_environment(site.settings(), options));
  } catch (const UsageError&) {
    site.release();
    throw;
  }

  try {
    return supervise(site, *job, publisher);
  } catch (const std::exception& error) {
    return wait_unsupervised(*job, error);
  }
}

}  // namespace oddrank
