// Decides what is wrong with a job: runs the checks, and tells causes from consequences.
#pragma once

#include "aggregator/explain/evidence.h"
#include "aggregator/result/finding.h"
#include "aggregator/result/situation.h"
#include "aggregator/state/job_state.h"

namespace oddrank {

// One finding for each bug, the first cause first. Files in the folders `libraries` are not the user's code.
Diagnosis diagnose(JobState& job, const Situation& situation, Symbolizer& symbolizer, Histories* histories = nullptr,
                   const std::vector<std::string>& libraries = {});

}  // namespace oddrank
