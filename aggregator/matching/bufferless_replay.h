// Finds the deadlocks that an MPI job escapes only because its library buffers messages.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "aggregator/matching/tracked_call.h"

namespace oddrank {

// Replays an MPI job as the standard allows it to run: no send returns before its receive is posted, and
// no collective before all have joined. If the replay deadlocks, the job owes its progress to buffering.
//
// It trails the matchers, whose pairings it keeps. Where a rank's course depended on what arrived first
// and the replay cannot follow, it gives up, since the program would have gone another way.
class BufferlessReplay {
 public:
  explicit BufferlessReplay(int size) : ranks_(static_cast<std::size_t>(size)) {}

  void add_call(const CallPtr& call);
  // Notes that a rank waits for all of these calls.
  void add_wait(std::span<const CallPtr> calls);
  void add_completion(const CallPtr& call, bool has_failed);
  void give_up();
  void advance();

  // The call that each rank of the first cycle would be blocked in; each waits for the next.
  [[nodiscard]] const Calls& cycle() const { return cycle_; }

 private:
  enum class Action : std::uint8_t {
    kIssue,
    kWait,
    kFind,  // the rank took the message because it happened to be there
  };

  struct Step {
    CallPtr call;
    Action action;
  };

  struct Course {
    std::deque<Step> steps;
    ThreadId thread = 0;
    bool has_probed = false;
  };

  void push(const CallPtr& call, Action action);
  static bool advance(Course& course);
  void look_for_cycle();

  std::vector<Course> ranks_;
  std::size_t steps_since_advance_ = 0;
  bool is_over_ = false;
  Calls cycle_;
};

}  // namespace oddrank
