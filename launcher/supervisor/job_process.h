#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "tracer/base/file_descriptor.h"
#include "tracer/log/vocabulary.h"

namespace oddrank {

// The job's command and everything that descends from it. No other process is ever signalled.
class JobProcess {
 public:
  struct Interruption {
    int signal;
    bool has_reached_job;  // the terminal sends Ctrl-C to the whole process group
  };

  // Throws UsageError if the command cannot be started.
  JobProcess(const std::vector<std::string>& command, const std::vector<std::string>& environment);

  // Sleeps until a process ends, a signal comes, `also` is readable, or the time is up.
  // Signals that do not ask for an end are passed on.
  std::optional<Interruption> wait(Nanoseconds timeout, int also = -1);

  // As a shell gives it: 128 plus the signal for a command that was killed.
  [[nodiscard]] std::optional<int> exit_status() const { return exit_status_; }
  // Readable when `wait` has news.
  [[nodiscard]] int descriptor() const { return signals_.get(); }
  [[nodiscard]] static bool has_descendants();
  // Whether an mpirun lives on with no process beneath it.
  [[nodiscard]] static bool has_idle_mpi_launcher();

  void pass_on(int signal) const;
  // Asks all descendants to end, and kills those that have not after `patience`, or at the next interruption.
  void end_all(Nanoseconds patience);

 private:
  void reap();

  FileDescriptor signals_;
  pid_t pid_ = 0;
  std::optional<int> exit_status_;
};

}  // namespace oddrank
