#include "launcher/supervisor/collector_node.h"

#include <fmt/format.h>

#include "launcher/base/console.h"
#include "launcher/cluster/collector.h"
#include "launcher/cluster/log_delivery.h"
#include "launcher/supervisor/interruptions.h"
#include "launcher/supervisor/launcher_watch.h"
#include "tracer/base/process_info.h"

namespace oddrank {
namespace {

void end_ranks(Collector& collector, const std::vector<std::string>& names, Job& job) {
  std::vector<pid_t> ranks;
  for (const RankLog* log : collector.logs().logs()) {
    if (!log->observation.is_gone && std::ranges::count(names, log->name()) != 0)
      ranks.push_back(static_cast<pid_t>(log->reader.header().pid));
  }
  if (!job.end_ranks(ranks)) job.end_all(kPatienceWhenStuck);
}

// Returns when the command and its ranks have ended.
Stop serve_during_job(Collector& collector, const RunOptions& options, Job& job) {
  Interruptions interruptions(job, options);
  LauncherWatch launcher(job, from_seconds(options.patience));
  bool has_warned = false;
  while (!job.exit_status() || collector.logs().has_living_ranks() || interruptions.are_others_awaited()) {
    collector.work(job.descriptor());
    if (const std::vector<std::string> logs = collector.take_logs_to_stop(); !logs.empty() && options.may_stop()) {
      end_ranks(collector, logs, job);
      launcher.begin(read_clock());
    }
    launcher.check(read_clock(), collector.logs().has_living_ranks());
    if (const auto interruption = job.wait(0)) interruptions.take(*interruption, read_clock());
    if (interruptions.enforce(read_clock())) break;
    if (collector.is_abandoned() && !collector.farewell() && !std::exchange(has_warned, true)) {
      say("the first node's oddrank is out of reach. The job runs on, and is still recorded");
    }
  }
  return interruptions.have_come() ? Stop::kInterrupted : Stop::kJobEnded;
}

void await_farewell(Collector& collector, Job& job) {
  collector.report_exit(job.exit_status().value_or(1));
  while (!collector.farewell() && !collector.is_abandoned() && !job.wait(0)) collector.work(job.descriptor());
}

}  // namespace

int serve_as_collector(const Invitation& aggregator, RunContext& context, Job& job) {
  const RunFolder& folder = context.folder;
  JobFile& job_file = context.job_file;
  Collector collector(aggregator, context.own_logs, from_seconds(context.options.cluster.node_timeout), true);
  const Stop stop = serve_during_job(collector, context.options, job);
  const bool has_outlived_aggregator = collector.farewell().has_value();
  await_farewell(collector, job);
  collector.logs().refresh();
  move_logs(collector.logs(), context.own_logs, folder.logs(), collector.has_delivered() && !has_outlived_aggregator);

  const message::Farewell farewell = collector.farewell().value_or(message::Farewell{});
  // In a folder that the nodes share, the job file and the report are the first node's to write.
  const std::optional<JobFile> stored = JobFile::read(folder.job_file());
  if (stored && stored->host == job_file.host) {
    job_file.spans_nodes = true;
    job_file.situation = {stop == Stop::kInterrupted ? stop : Stop::kJobEnded, read_clock(), job.exit_status()};
    context.write_job_file();
    if (!farewell.text.empty()) RunFolder::write(folder.path() / "report.txt", farewell.text);
  }

  const int own_status = job.exit_status().value_or(1);
  if (farewell.exit_status) {
    // The whole report from every node would bury the job's own output.
    write_to(stderr, "\n" + farewell.verdict);
    if (has_outlived_aggregator || !context.options.may_stop()) return own_status;
    return *farewell.exit_status == exit_status::kFault || own_status == 0 ? *farewell.exit_status : own_status;
  }
  if (collector.farewell()) {
    say("this node's logs have gone to the first node, where the job goes on");
    return own_status;
  }
  say(
      fmt::format("no verdict came from the first node. This node's logs are in {0}. Copy all nodes' logs into one "
                  "folder and run `oddrank analyze {1}`, or run that under mpirun on all nodes",
                  folder.logs().string(), folder.path().string()));
  return own_status != 0 || !context.options.may_stop() ? own_status : exit_status::kInconclusive;
}

}  // namespace oddrank
