// Passes on the signals that ask a job to end, and says when what is left of the job is to be killed.
#pragma once

#include "launcher/base/clock.h"
#include "launcher/job/job.h"
#include "launcher/supervisor/run_options.h"

namespace oddrank {

// A job may take its time over a checkpoint, or go on altogether, as it does after Ctrl-C in a debugger.
class Interruptions {
 public:
  Interruptions(Job& job, const RunOptions& options) : job_(job), options_(options) {}

  void take(Job::Interruption interruption, Nanoseconds now) {
    // A repeated signal ends the grace, if there is one. It is also the way to be rid of ranks that have lost their
    // launcher.
    if (options_.is_watching || (has_come_ && (options_.grace || job_.exit_status()))) {
      deadline_ = now;
    } else if (options_.grace) {
      deadline_ = now + from_seconds(*options_.grace);
    }
    has_come_ = true;
    if (!interruption.has_reached_job) job_.pass_on(interruption.signal);
  }

  [[nodiscard]] bool have_come() const { return has_come_; }
  // Whether processes other than the command and its ranks are still within their grace.
  [[nodiscard]] bool are_others_awaited() const { return deadline_ != 0 && job_.has_processes(); }

  // Returns true if the time is up. Nothing of the job is then waited for any more.
  bool enforce(Nanoseconds now) {
    if (deadline_ == 0 || now < deadline_) return false;
    if (options_.may_stop()) job_.end_all(0);
    return true;
  }

 private:
  Job& job_;
  const RunOptions& options_;
  bool has_come_ = false;
  Nanoseconds deadline_ = 0;  // 0 if there is none
};

}  // namespace oddrank
