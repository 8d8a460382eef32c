// Defines what the supervisor may ask of, and do to, the processes of a job.
#pragma once

#include <optional>

#include "tracer/log/vocabulary.h"

namespace oddrank {

class Job {
 public:
  // A signal that asks oddrank to end.
  struct Interruption {
    int signal;
    bool has_reached_job;  // the terminal sends Ctrl-C to the whole process group
  };

  virtual ~Job() = default;

  // Sleeps until a process ends, a signal comes, the descriptor `also` is readable, or the time is up.
  // Signals that do not ask for an end are passed on.
  virtual std::optional<Interruption> wait(Nanoseconds timeout, int also) = 0;
  std::optional<Interruption> wait(Nanoseconds timeout) { return wait(timeout, -1); }
  // The command's status as a shell gives it: 128 plus the signal if it was killed. Nothing while it runs.
  [[nodiscard]] virtual std::optional<int> exit_status() const = 0;
  // Readable when `wait` has news.
  [[nodiscard]] virtual int descriptor() const = 0;
  // Whether an mpirun lives on with no process beneath it.
  [[nodiscard]] virtual bool has_idle_mpi_launcher() const = 0;
  virtual void pass_on(int signal) = 0;
  // Asks all descendants to end, and kills those that have not after `patience`, or at the next interruption.
  virtual void end_all(Nanoseconds patience) = 0;
};

}  // namespace oddrank
