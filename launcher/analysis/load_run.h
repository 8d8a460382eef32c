// Brings what matters in the logs of any number of log sources into one aggregator.
#pragma once

#include <functional>
#include <vector>

#include "launcher/analysis/log_source.h"
#include "launcher/base/progress.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/log_set.h"

namespace oddrank {

enum class Depth : std::uint8_t {
  kCommunication,  // for a running job: the least that says whether it can go on
  kFewestCalls,    // agreed calls are left out
  kUsual,          // kFewestCalls for a large run, and kEveryCall for a small run
  kEveryCall,
};

struct Examination {
  std::vector<LogSource*> sources;  // they must outlive the result
  const JobFile& job;
  Depth depth = Depth::kUsual;
  Nanoseconds cutoff = LogSet::kNoLimit;
  ProgressLine* progress = nullptr;
};

// Returns the logs with their events fed. The result does not depend on how they are spread over the sources.
LogSet load_run(const Examination& examination);

Observation shifted(Observation observation, std::int64_t offset);

// Passes the packed file to `write` in parts. False if it did not come whole.
bool fetch_log(LogSource& source, const std::string& name, const std::function<bool(std::string_view)>& write);

}  // namespace oddrank
