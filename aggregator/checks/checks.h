// Each check has a file of its own. diagnose.cpp decides which findings are causes.
#pragma once

#include <optional>

#include "aggregator/explain/explanations.h"

namespace oddrank {

// Nothing if the difference turns out to be legal.
std::optional<Finding> explain_mismatch(const Evidence& evidence, const Mismatch& mismatch);
std::optional<Finding> explain_group_order(const Evidence& evidence, const Mismatch& mismatch);

// The rank that failed first on its own account.
std::optional<Rank> first_failed_rank(const Evidence& evidence);
Finding explain_rank_failure(const Evidence& evidence, Rank first);
// For when communication failed and nothing else in the logs says why.
std::optional<Finding> find_communication_failure(const Evidence& evidence);

// Nodes that went silent, if the job has suffered by it.
std::optional<Finding> find_lost_nodes(const Evidence& evidence);

std::optional<Finding> find_missing_collective(const Evidence& evidence);
std::optional<Finding> find_missing_message(const Evidence& evidence);
std::optional<Finding> find_deadlock(const Evidence& evidence);
std::optional<Finding> find_reliance_on_buffering(const Evidence& evidence);
// Calls that agree, and that ranks gave up on because their devices did not finish them.
std::optional<Finding> find_device_timeout(const Evidence& evidence);
std::optional<Finding> find_stall(const Evidence& evidence);

std::optional<Finding> find_launch_order_risk(const Evidence& evidence);
std::optional<Finding> find_memory_imbalance(const Evidence& evidence);
std::optional<Finding> find_uneven_recompilation(const Evidence& evidence);
// Adds what the late rank has been compiling since then, if anything.
void name_compilation(const Evidence& evidence, Rank late, Nanoseconds since, Finding& stall);

struct TimedFinding {
  Finding finding;
  Nanoseconds time;
};
std::optional<TimedFinding> find_roster_fault(const Evidence& evidence);

// Faults that a job may well survive, with wrong numbers.
std::optional<TimedFinding> find_sharding_divergence(const Evidence& evidence, bool has_job_broken);
std::optional<TimedFinding> find_replica_divergence(const Evidence& evidence, bool has_job_broken);
std::optional<TimedFinding> find_non_finite(const Evidence& evidence);
struct CrossingFinding : TimedFinding {
  bool leaves_ranks_out_of_step;
};
std::optional<CrossingFinding> find_crossing(const Evidence& evidence);

std::optional<Finding> find_straggler(const Evidence& evidence);
// Puts a rank's running out of memory first, if the finding follows from it.
void trace_to_memory(const Evidence& evidence, Finding& finding);
}  // namespace oddrank
