// Adds to a finding, once a check has made it, its first cause, its consequences and its circumstances.
#pragma once

#include <optional>

#include "aggregator/explain/evidence.h"

namespace oddrank {

// Adds where the culprit's modules and operators parted from a peer's.
void trace_to_first_cause(const Evidence& evidence, Finding& finding);

// Says so if the copies parted because their ranks drew other random numbers for the same data.
void trace_to_draws(const Evidence& evidence, const ReplicaFault& fault, Finding& finding);

// Puts an exception first that a rank caught, if it took that rank out of the code in which its peers communicate.
void trace_to_exception(const Evidence& evidence, Finding& finding);
// Blames the ranks whose recomputation of a checkpointed region departed from their forward pass.
void trace_to_recomputation(const Evidence& evidence, Finding& finding);
// Adds the lines at which the ranks' stacks part, and the condition that decided it. That may settle a tie.
void trace_to_parting(const Evidence& evidence, Finding& finding);
// Says what these ranks wait for outside the communication libraries, where that is known.
void describe_blockages(const Evidence& evidence, const Ranks& ranks, Finding& finding);

// Which ranks are inside the call that hangs, which are queued behind other work, and which have not launched it.
std::optional<std::string> describe_device_progress(const Evidence& evidence);
// Lists the ranks' differing settings, for calls that agree and still did not finish. Empty if NCCL was not used.
std::vector<std::string> compare_settings(const Evidence& evidence);
std::vector<DeviceSummary> summarise_devices(const Evidence& evidence);

// What became of the ranks, other than those that the finding has already accounted for.
std::vector<std::string> describe_consequences(const Evidence& evidence, const Ranks& accounted_for,
                                               bool mention_waits);
Coverage assess_coverage(const Evidence& evidence, bool has_fault);

}  // namespace oddrank
