// Streams the excerpts of scanned logs from their sources into the jobs' states.
#pragma once

#include <vector>

#include "launcher/analysis/log_source.h"
#include "launcher/base/progress.h"
#include "launcher/runs/log_set.h"

namespace oddrank {

// A log source, and the logs that it has scanned, in the order of the scan.
struct Assignment {
  struct Log {
    RankLog* log;
    JobState* state;
    Reach end;
  };
  LogSource* source;
  std::vector<Log> logs;
  std::vector<std::uint64_t> series;
};

struct ExcerptTerms {
  const Plan& plan;
  bool is_whole;
  Nanoseconds cutoff;
  ProgressLine* progress;
};

// Feeds all logs' excerpts in the order of their times, holding only a bounded part of them at once. Returns how many
// bytes came from other nodes.
std::uint64_t feed_excerpts(const std::vector<Assignment>& assignments, const ExcerptTerms& terms);

}  // namespace oddrank
