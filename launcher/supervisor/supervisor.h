// Follows a job's logs while it runs, and decides when to stop it.
#pragma once

#include <memory>
#include <variant>

#include "aggregator/liveness.h"
#include "launcher/runs/dwarf_symbolizer.h"
#include "launcher/supervisor/heartbeat_monitor.h"
#include "launcher/supervisor/live_findings.h"
#include "launcher/supervisor/notices.h"
#include "launcher/supervisor/publisher.h"
#include "launcher/supervisor/record_monitor.h"
#include "launcher/supervisor/run_context.h"

namespace oddrank {

class Supervisor {
 public:
  Supervisor(RunContext& context, Job& job, const Publisher& publisher)
      : context_(context),
        clock_(context.clock),
        options_(context.options),
        job_file_(context.job_file),
        job_(job),
        publisher_(publisher),
        // Whoever asks for values wants every one of them looked at.
        records_(std::make_unique<RecordMonitor>(context.own_logs,
                                                 options_.level != "values" && !options_.replica_interval, clock_)) {}

  // Returns when the job is over, or when it turns out that another node is the aggregator.
  std::variant<Report, Invitation> watch();

 private:
  Monitor& ranks() { return heartbeats_ ? static_cast<Monitor&>(*heartbeats_) : *records_; }
  void choose_monitor();
  bool has_launcher_hung(Nanoseconds now);
  std::optional<Stop> judge(Nanoseconds now);

  void give_notices(Nanoseconds now, Nanoseconds longest_wait, Nanoseconds notice_after);
  Nanoseconds longest_wait_now();
  void tell_of_stuck_device();
  void sample_all();
  void tell_status();

  Report report_on(const Situation& situation);
  Report live_report() { return report_on({Stop::kStillRunning, clock_()}); }
  Report snapshot(Stop stop);
  Report finish();
  Report stop_job(Stop stop);
  void keep_alive(Stop stop);
  Report follow_interruption(Job::Interruption interruption);
  // `so_far` is the report from before the job was stopped.
  Report conclude(std::optional<Report> so_far);

  RunContext& context_;
  const Clock& clock_;
  const RunOptions& options_;
  JobFile& job_file_;
  Job& job_;
  const Publisher& publisher_;
  // Only one of the two monitors exists at a time.
  std::unique_ptr<RecordMonitor> records_;
  std::unique_ptr<HeartbeatMonitor> heartbeats_;
  DwarfSymbolizer symbolizer_;
  Notices notices_;
  LiveFindings live_findings_;
  Nanoseconds next_thread_check_ = 0;
  Nanoseconds thread_check_interval_ = kSettlingTime;
  Nanoseconds next_review_ = 0;
  Nanoseconds noticed_wait_ = 0;
  std::size_t noticed_outages_ = 0;
  Nanoseconds next_launcher_check_ = 0;
  bool was_launcher_idle_ = false;
  bool has_told_of_stuck_device_ = false;
  bool is_kept_alive_ = false;
};

}  // namespace oddrank
