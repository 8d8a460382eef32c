// Times the period that a job gets to end by itself after Ctrl-C or SIGTERM.
#pragma once

#include <algorithm>

#include "launcher/supervisor/monitor.h"

namespace oddrank {

class GracePeriod {
 public:
  // Passes the signal on, unless the job has got it already.
  GracePeriod(Job& job, Job::Interruption interruption, Nanoseconds now, Nanoseconds length)
      : began_(now), ends_(now + length) {
    if (!interruption.has_reached_job) job.pass_on(interruption.signal);
  }

  // A second signal ends the period. But tools such as timeout send one request twice: to the process and to its group.
  void take_signal(Nanoseconds now) {
    if (now > began_ + kPollInterval) ends_ = now;
  }

  [[nodiscard]] Nanoseconds left(Nanoseconds now) const { return ends_ - std::min(ends_, now); }

 private:
  Nanoseconds began_;
  Nanoseconds ends_;
};

}  // namespace oddrank
