// Decides what is wrong with a job: runs the checks, and tells causes from consequences.
#pragma once

#include "aggregator/explain/evidence.h"
#include "aggregator/result/finding.h"
#include "aggregator/result/situation.h"
#include "aggregator/state/job_state.h"

namespace oddrank {

// One finding for each bug, the first cause first.
Diagnosis diagnose(JobState& job, const Situation& situation, Symbolizer& symbolizer, Histories* histories = nullptr);

}  // namespace oddrank
