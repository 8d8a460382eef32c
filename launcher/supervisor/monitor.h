// Defines the interface through which the supervisor follows a running job.
#pragma once

#include <optional>

#include "launcher/base/clock.h"
#include "launcher/job/job.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/log_set.h"
#include "launcher/runs/stack_sampler.h"

namespace oddrank {

inline constexpr Nanoseconds kPollInterval = 100 * kMillisecond;

// How the supervisor learns what the ranks do.
class Monitor {
 public:
  virtual ~Monitor() = default;

  virtual std::optional<Job::Interruption> sleep(Job& job) = 0;
  // Takes in the news. Returns the moment that the logs have been read up to, if they are worth judging.
  virtual std::optional<Nanoseconds> keep_up() = 0;
  // Reads the logs now. Whatever `logs` gave before may be gone after this, or after `sample`.
  virtual void catch_up(Nanoseconds cutoff) = 0;
  virtual void sample(const std::vector<SampledRank>& ranks) = 0;
  virtual LogSet& logs() = 0;

  [[nodiscard]] virtual bool has_seen_ranks() = 0;
  // Ranks that the supervisor has ended do not count, even if they cannot be killed.
  [[nodiscard]] virtual std::size_t count_living_ranks() = 0;
  // Whether something is left to wait for, once the command has ended.
  [[nodiscard]] virtual bool has_work_left() { return count_living_ranks() != 0; }
  // Whether this host has living ranks, and all of them are suspended.
  [[nodiscard]] virtual bool are_ranks_suspended() = 0;
  // When a rank on any node last recorded anything, computed, read or wrote.
  [[nodiscard]] virtual Nanoseconds last_movement() = 0;
  // Makes `keep_up` return a moment by then, whatever the ranks do.
  virtual void look_again_by(Nanoseconds /*time*/) {}
};

}  // namespace oddrank
