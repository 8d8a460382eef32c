// Everything that report.json holds. Every other format is made from the same.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "aggregator/finding.h"
#include "aggregator/situation.h"

namespace oddrank {

struct JobSummary {
  std::vector<std::string> command;
  std::string directory;
  int ranks = 0;
  int attempts = 0;
  std::optional<int> exit_status;
  Stop stop = Stop::kStillRunning;
};

struct Report {
  JobSummary job;
  std::string folder;  // of the run, as the user named it
  std::vector<Finding> findings;
  Coverage coverage;
  Statistics statistics;
  std::vector<DeviceSummary> devices;

  [[nodiscard]] std::size_t count(Severity severity) const {
    return static_cast<std::size_t>(std::ranges::count(findings, severity, &Finding::severity));
  }

  [[nodiscard]] Verdict verdict() const {
    if (count(Severity::kError) != 0) return Verdict::kFault;
    return coverage.is_complete ? Verdict::kClean : Verdict::kInconclusive;
  }
};

}  // namespace oddrank
