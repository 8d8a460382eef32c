// Defines the interface through which the supervisor follows a running job.
#pragma once

#include <optional>

#include "launcher/base/clock.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/log_set.h"
#include "launcher/runs/stack_sampler.h"
#include "launcher/supervisor/job.h"

namespace oddrank {

inline constexpr Nanoseconds kPollInterval = 100 * kMillisecond;
// With the settling time, this keeps a stuck job's stop within three seconds of the last rank blocking.
inline constexpr Nanoseconds kPatienceWhenStuck = 1200 * kMillisecond;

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
  [[nodiscard]] virtual bool has_living_ranks() = 0;
};

}  // namespace oddrank
