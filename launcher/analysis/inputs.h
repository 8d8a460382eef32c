// Tells what kind of input `analyze` has been given, and hands it to the analysis for that kind.
#pragma once

#include "launcher/analysis/examiner.h"
#include "launcher/snapshots/snapshot.h"

namespace oddrank {

struct Input {
  std::vector<std::string> paths;
  Depth depth = Depth::kUsual;
  int expected_ranks = 0;  // 0 if the user has not said
  std::vector<std::string> libraries;
};

// Under mpirun, the processes that only serve logs to rank 0 return nothing. Throws UsageError.
std::optional<Report> analyze_input(const Input& input);

// What the Flight Recorder dumps in `folder` prove, if it has any, comes before what the stacks suggest.
Report analyze_snapshot(Snapshot snapshot, const std::string& folder, const std::vector<std::string>& libraries);

}  // namespace oddrank
