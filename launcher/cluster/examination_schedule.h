// Decides from the heartbeats of a job on several nodes when its logs are worth examining out of turn.
#pragma once

#include <vector>

#include "aggregator/result/situation.h"

namespace oddrank {

// All nodes' heartbeats together, on the aggregator's clock.
struct JobHeartbeat {
  Nanoseconds now = 0;
  Nanoseconds oldest_news = 0;  // when the least recent of the heartbeats was taken
  Nanoseconds last_progress = 0;
  Nanoseconds waiting_since = 0;  // 0 if no rank waits
  bool is_any_busy = false;
  std::size_t alarms = 0;  // groups whose digests differ, and lost nodes
};

// Examinations are costly, so the schedule makes them rare in a job that is only slow.
class ExaminationSchedule {
 public:
  // `waits` are the lengths of a wait at which the user wants to be told, or the job stopped.
  explicit ExaminationSchedule(std::vector<Nanoseconds> waits);

  // Whether an examination is due. After returning true, the schedule takes the examination as made.
  bool is_due(const JobHeartbeat& heartbeat);

 private:
  bool is_rest_due(const JobHeartbeat& heartbeat);
  bool is_wait_due(const JobHeartbeat& heartbeat);

  std::vector<Nanoseconds> waits_;
  std::size_t alarms_ = 0;
  Nanoseconds rest_needed_;
  Nanoseconds last_rest_examination_ = 0;
  Nanoseconds long_rest_examined_ = 0;
  Nanoseconds examined_wait_began_ = 0;
  Nanoseconds examined_wait_ = 0;
};

}  // namespace oddrank
