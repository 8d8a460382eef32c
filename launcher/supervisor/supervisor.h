// Follows a job's logs while it runs, and decides when to stop it.
#pragma once

#include <variant>

#include "aggregator/liveness.h"
#include "launcher/inspection/dwarf_symbolizer.h"
#include "launcher/supervisor/interruptions.h"
#include "launcher/supervisor/launcher_watch.h"
#include "launcher/supervisor/monitor.h"
#include "launcher/supervisor/notices.h"
#include "launcher/supervisor/publisher.h"
#include "launcher/supervisor/run_context.h"
#include "launcher/supervisor/running_time.h"
#include "launcher/supervisor/standstill_clock.h"

namespace oddrank {

class Supervisor {
 public:
  Supervisor(RunContext& context, Job& job, Publisher& publisher)
      : context_(context),
        clock_(context.clock),
        options_(context.options),
        job_file_(context.job_file),
        job_(job),
        publisher_(publisher),
        ranks_(context),
        notices_(publisher.alerts()) {}

  // Returns when the job is over, or when it turns out that another node is the aggregator.
  std::variant<Report, Invitation> watch();
  Vitals vitals();

 private:
  // Ranks that are to be ended, by the names of their logs, since the logs themselves are read anew meanwhile.
  struct StuckWorld {
    Stop stop;
    std::set<std::string> logs;
    Nanoseconds standstill = 0;
  };
  // The job as it was when a signal asked it to end.
  struct Interrupted {
    JobFile job_file;
    Report report;  // not yet reviewed
    std::size_t living_ranks;
  };

  void supervise(std::optional<Nanoseconds> moment);
  bool has_mpi_launcher_hung(Nanoseconds now);
  std::optional<StuckWorld> judge(Nanoseconds now);
  std::optional<Stop> decide(const Liveness& liveness, Nanoseconds now);
  void give_notices(Nanoseconds longest_wait, Nanoseconds notice_after);
  Liveness assess_now(Attempt& attempt, Nanoseconds now);
  Nanoseconds longest_wait_now();
  void tell_of(const Doubt& doubt);
  // Samples the ranks that others wait for or, with `even_if_none_waits`, all that are not waiting themselves.
  void sample_all(bool even_if_none_waits = false);
  std::optional<StuckWorld> judge_standstill();
  void review(Nanoseconds now);
  void tell_status();
  Report unreviewed_report_at(const Situation& situation);
  [[nodiscard]] Report reviewed(Report report) const;
  Report report_at(const Situation& situation) { return reviewed(unreviewed_report_at(situation)); }
  Report live_report();

  // These are in supervisor_endings.cpp.
  std::vector<pid_t> mark_stopped(const StuckWorld& world);
  void stop_world(const StuckWorld& world);
  void end_hung_mpi_launcher();
  void keep_alive(const StuckWorld& world);
  void take_interruption(Job::Interruption interruption);
  [[nodiscard]] bool is_ending_on_request();
  Report finish();
  Report report_on_whole_run();
  Report report_on_interruption(Interrupted interrupted);
  Report store_and_review(Report report);

  RunContext& context_;
  const Clock& clock_;
  const RunOptions& options_;
  JobFile& job_file_;
  Job& job_;
  Publisher& publisher_;
  Monitor ranks_;
  DwarfSymbolizer symbolizer_;
  Notices notices_;
  Interruptions interruptions_{job_, options_};
  LauncherWatch launcher_watch_{job_, from_seconds(options_.patience)};
  RunningTime running_time_;
  StandstillClock standstill_{
      from_seconds(std::min(options_.notice_after, options_.hang_timeout.value_or(options_.notice_after)))};
  Nanoseconds noticed_standstill_ = 0;
  std::optional<Interrupted> interrupted_;
  std::optional<Report> report_at_stop_;
  Nanoseconds next_thread_check_ = 0;
  Nanoseconds thread_check_interval_ = kSettlingTime;
  Nanoseconds next_review_ = 0;
  Nanoseconds longest_wait_ = 0;
  Nanoseconds noticed_wait_ = 0;
  std::size_t noticed_outages_ = 0;
  Nanoseconds next_launcher_check_ = 0;
  bool was_launcher_idle_ = false;
  bool has_told_of_doubt_ = false;
  bool is_kept_alive_ = false;
  bool is_kept_standing_ = false;
  bool has_ended_all_ = false;
  bool has_all_logs_ = true;
};

}  // namespace oddrank
