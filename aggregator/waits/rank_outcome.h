// Decides how each rank ended, if it did, and on whose account.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "aggregator/result/situation.h"
#include "aggregator/state/job_state.h"

namespace oddrank {

enum class RankStatus : std::uint8_t {
  kUnknown,  // its log is missing or incomplete
  kRunning,
  kFinished,    // left of its own will; with any exit status, if no peer needed it
  kFailed,      // on its own account
  kVictim,      // after its communication failed
  kTerminated,  // by its launcher, or along with the whole job
};

enum class Cause : std::uint8_t { kNone, kException, kSignal, kAbort, kExit, kKill, kBadArgument };

struct RankOutcome {
  RankStatus status = RankStatus::kUnknown;
  Cause cause = Cause::kNone;
  Nanoseconds time = 0;
  std::string ending;  // completes "rank 1 ...", as "raised ValueError" does
  const RawStack* stack = nullptr;
  std::optional<std::string> error_text;  // what follows the colon in an exception's first line
  const LifeEvent* event = nullptr;       // the record of its end, if there is one
  bool is_dismissed = false;              // its driver ended it when the work was done

  [[nodiscard]] std::string describe() const { return error_text ? ending + ":" + *error_text : ending; }

  [[nodiscard]] bool has_left() const { return status == RankStatus::kFinished || status == RankStatus::kFailed; }
};

std::vector<RankOutcome> judge_outcomes(const JobState& job, const Situation& situation);

inline bool is_everyone_killed(const std::vector<RankOutcome>& outcomes) {
  return std::ranges::all_of(outcomes, [](const RankOutcome& outcome) { return outcome.cause == Cause::kKill; });
}

// The call that the rank's device was held up in or before, when the rank gave up or its log ended. May be null.
inline CallPtr oldest_unfinished_call(const RankState& rank) {
  return rank.abandonment ? rank.abandonment->oldest : rank.queue.oldest_watched_call();
}
// Whether a victim's call failed because it took too long, and not because it was refused or a peer had gone.
bool has_timed_out(const RankState& rank);
// How a rank that has caught this exception would have ended by it.
RankOutcome from_exception(const RankState& rank, const LifeEvent& exception);

// Whether the rank ended because a watchdog, or a wait with a timeout, gave up on its device.
bool has_given_up_on_device(const RankState& rank, const RankOutcome& outcome);

// The rank's device calls that peers have not matched. The host does not block on these, but the device does.
Calls unmatched_device_calls(const JobState& job, Rank rank);

}  // namespace oddrank
