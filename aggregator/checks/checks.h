// Declares the checks that checks.def lists. Each has a file of its own, and diagnose.cpp puts their findings in order.
#pragma once

#include <array>
#include <optional>

#include "aggregator/checks/reads.h"
#include "aggregator/explain/explanations.h"

namespace oddrank {

enum class Stage : std::uint8_t {
  kUnfinished,  // says why the job did not finish; only the first finding counts
  kAdvice,      // runs only if there is no error
};

struct Check {
  std::optional<Finding> (*find)(const Evidence&);
  Stage stage;
};

#define CAUSE(function, wanted)
#define CHECK(function, stage, wanted) std::optional<Finding> function(const Evidence& evidence);
#include "aggregator/checks/checks.def"
#undef CHECK

inline constexpr std::array kChecks = [] {
  return std::array{
#define CHECK(function, stage, wanted) Check{function, Stage::stage},
#include "aggregator/checks/checks.def"
#undef CHECK
  };
}();
#undef CAUSE

// Makes the finding for a mismatch. Returns nothing if the difference turns out to be legal.
std::optional<Finding> explain_mismatch(const Evidence& evidence, const Mismatch& mismatch);
std::optional<Finding> explain_group_order(const Evidence& evidence, const Mismatch& mismatch);

// The rank that failed first on its own account.
std::optional<Rank> first_failed_rank(const Evidence& evidence);
Finding explain_rank_failure(const Evidence& evidence, Rank first);

// Names a mistake in how the ranks were told to meet, if they have failed to.
std::optional<Finding> find_bad_start(const Evidence& evidence);
// Reports the nodes that went silent, if their silence harmed the job.
std::optional<Finding> find_lost_nodes(const Evidence& evidence);

// Adds to a stall what the late rank has been compiling since `since`, if anything.
void name_compilation(const Evidence& evidence, Rank late, Nanoseconds since, Finding& stall);

struct TimedFinding {
  Finding finding;
  Nanoseconds time;
};
std::optional<TimedFinding> find_membership_fault(const Evidence& evidence);

// Faults that a job may well survive, with wrong numbers.
std::optional<TimedFinding> find_sharding_divergence(const Evidence& evidence, bool has_job_broken);
std::optional<TimedFinding> find_replica_divergence(const Evidence& evidence, bool has_job_broken);
std::optional<TimedFinding> find_non_finite(const Evidence& evidence);
std::optional<TimedFinding> find_unsafe_buffer(const Evidence& evidence);
std::optional<TimedFinding> find_reordered_tensors(const Evidence& evidence);
// Ends a warning's hint with how to silence it, for a program that may mean what it does.
void add_way_to_suppress(Finding& finding);
struct CrossingFinding : TimedFinding {
  bool leaves_ranks_out_of_step;
};
std::optional<CrossingFinding> find_crossing(const Evidence& evidence);
// Walks back from the finding that broke the job to a call that had paired up with a like call from elsewhere.
std::optional<TimedFinding> find_stray_call(const Evidence& evidence, const Finding& breakage);

// Puts a rank's running out of memory first, if the finding follows from it.
void trace_to_memory(const Evidence& evidence, Finding& finding);
}  // namespace oddrank
