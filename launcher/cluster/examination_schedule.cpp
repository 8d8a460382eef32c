#include "launcher/cluster/examination_schedule.h"

#include <algorithm>
#include <utility>

namespace oddrank {
namespace {

// The same moment comes out a little differently as clocks are measured again.
constexpr Nanoseconds kClockMargin = 100 * kMillisecond;
constexpr Nanoseconds kShortRest = kSettlingTime + kClockMargin;
constexpr Nanoseconds kLongRest = kLongSettlingTime + kClockMargin;
constexpr Nanoseconds kTimeToForget = 300 * kSecond;

Nanoseconds since(Nanoseconds now, Nanoseconds then) { return now - std::min(now, then); }
bool is_same_moment(Nanoseconds one, Nanoseconds other) {
  return std::max(one, other) - std::min(one, other) < kClockMargin;
}

}  // namespace

ExaminationSchedule::ExaminationSchedule(std::vector<Nanoseconds> waits)
    : waits_(std::move(waits)), rest_needed_(kShortRest) {
  for (Nanoseconds& wait : waits_) wait += kClockMargin;
  waits_.push_back(kLongRest);
}

bool ExaminationSchedule::is_due(const JobHeartbeat& heartbeat) {
  const bool has_new_alarm = std::exchange(alarms_, heartbeat.alarms) < heartbeat.alarms;
  const bool has_rested = is_rest_due(heartbeat);
  return is_wait_due(heartbeat) || has_rested || has_new_alarm;
}

// Every rank waits, as in a deadlock. Each time that it proves to be none, a longer rest is needed.
bool ExaminationSchedule::is_rest_due(const JobHeartbeat& heartbeat) {
  if (since(heartbeat.now, last_rest_examination_) > kTimeToForget &&
      !is_same_moment(long_rest_examined_, heartbeat.last_progress))
    rest_needed_ = kShortRest;
  const Nanoseconds rest = since(heartbeat.now, heartbeat.last_progress);
  if (heartbeat.is_any_busy || heartbeat.waiting_since == 0 || rest < rest_needed_ ||
      since(heartbeat.oldest_news, heartbeat.last_progress) < rest_needed_ / 2)
    return false;
  if (rest >= kLongRest &&
      is_same_moment(std::exchange(long_rest_examined_, heartbeat.last_progress), heartbeat.last_progress))
    return false;
  rest_needed_ = std::min(2 * rest, kLongRest);
  last_rest_examination_ = heartbeat.now;
  return true;
}

bool ExaminationSchedule::is_wait_due(const JobHeartbeat& heartbeat) {
  if (heartbeat.waiting_since == 0) return false;
  if (!is_same_moment(std::exchange(examined_wait_began_, heartbeat.waiting_since), heartbeat.waiting_since))
    examined_wait_ = 0;
  Nanoseconds next = examined_wait_ != 0 ? 2 * examined_wait_ : kLongRest;
  for (const Nanoseconds wait : waits_) {
    if (wait > examined_wait_) next = std::min(next, wait);
  }
  const Nanoseconds waited = since(heartbeat.oldest_news, heartbeat.waiting_since);
  if (waited < next) return false;
  examined_wait_ = waited;
  return true;
}

}  // namespace oddrank
