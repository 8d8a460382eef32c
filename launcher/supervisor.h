#pragma once

#include <optional>

#include "aggregator/diagnose.h"
#include "launcher/analysis.h"
#include "launcher/commands.h"
#include "launcher/job_process.h"
#include "launcher/notices.h"
#include "launcher/publisher.h"
#include "launcher/rank_process.h"

namespace oddrank {

// Follows a job's logs while it runs, and decides when to stop it.
class Supervisor {
 public:
  Supervisor(const RunOptions& options, const RunFolder& folder, JobRecord record, JobProcess& job,
             const Publisher& publisher)
      : options_(options),
        publisher_(publisher),
        folder_(folder),
        record_(std::move(record)),
        job_(job),
        logs_(folder.logs()) {}

  // Returns when the job is over.
  Report watch();

 private:
  bool refresh(Nanoseconds cutoff, Nanoseconds deadline);

  bool has_living_ranks();
  bool has_launcher_hung(Nanoseconds now);

  std::optional<Stop> judge(Nanoseconds now);
  Outlook look_at(Attempt& attempt, Nanoseconds now);
  void give_notices(Nanoseconds now, Nanoseconds longest_wait, Nanoseconds notice_after);
  void sample(Attempt& attempt, const Ranks& ranks);
  void sample_all();

  Report snapshot(Stop stop);
  Report report_on(const JobRecord& record);
  Report live_report();
  Report stop_job(Stop stop);
  void keep_alive(Stop stop);
  Report follow_interruption(JobProcess::Interruption interruption);
  Report conclude(Report report);

  const RunOptions& options_;
  const Publisher& publisher_;
  const RunFolder& folder_;
  JobRecord record_;
  JobProcess& job_;
  LogSet logs_;
  DwarfSymbolizer symbolizer_;
  Notices notices_;
  DeathWatch deaths_;

  Nanoseconds next_thread_check_ = 0;
  Nanoseconds thread_check_interval_ = kSettlingTime;
  Nanoseconds next_review_ = 0;
  Nanoseconds noticed_wait_ = 0;
  Nanoseconds next_launcher_check_ = 0;
  bool was_launcher_idle_ = false;
  bool is_kept_alive_ = false;
};

}  // namespace oddrank
