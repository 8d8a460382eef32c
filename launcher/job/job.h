// Defines what the supervisor may ask of, and do to, the processes of a job.
#pragma once

#include <sys/types.h>
#include <optional>
#include <vector>

#include "tracer/log/vocabulary.h"

namespace oddrank {

// With the settling time, this keeps a stuck job's stop within three seconds of the last rank blocking.
inline constexpr Nanoseconds kPatienceWhenStuck = 1200 * kMillisecond;

class Job {
 public:
  // A signal that asks oddrank to end.
  struct Interruption {
    int signal;
    bool has_reached_job;  // it was sent to the whole process group, as Ctrl-C is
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
  [[nodiscard]] virtual bool has_processes() const = 0;
  virtual void pass_on(int signal) = 0;
  // Tells a job that has no command what it cannot know itself.
  virtual void note_ranks(bool /*have_come*/, bool /*are_at_work*/) {}

  // Ends these ranks and their children. False if some of them do not descend from oddrank, and so were left alone.
  virtual bool end_ranks(const std::vector<pid_t>& ranks) = 0;

  enum class Launchers : std::uint8_t {
    kIdleMpi,       // each mpirun with no process beneath it
    kOfEndedRanks,  // the parents of the ranks that were ended last
    kAcrossNodes,   // each mpirun and srun
  };
  // The processor time that those launchers and their descendants have used. Nothing if none is alive.
  [[nodiscard]] virtual std::optional<Nanoseconds> cpu_time_of(Launchers launchers) const = 0;
  // These two ask for an end, and kill what is left after `patience`, or at the next interruption.
  virtual void end(Launchers launchers, Nanoseconds patience) = 0;
  virtual void end_all(Nanoseconds patience) = 0;
};

}  // namespace oddrank
