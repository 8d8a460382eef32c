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

bool ExaminationSchedule::is_due(const JobPulse& pulse) {
  const bool has_new_alarm = std::exchange(alarms_, pulse.alarms) < pulse.alarms;
  const bool has_rested = is_rest_due(pulse);
  return is_wait_due(pulse) || has_rested || has_new_alarm;
}

// Every rank waits, as in a deadlock. Each time that it proves to be none, a longer rest is needed.
bool ExaminationSchedule::is_rest_due(const JobPulse& pulse) {
  if (since(pulse.now, last_rest_examination_) > kTimeToForget &&
      !is_same_moment(long_rest_examined_, pulse.last_progress))
    rest_needed_ = kShortRest;
  const Nanoseconds rest = since(pulse.now, pulse.last_progress);
  if (pulse.is_any_busy || pulse.waiting_since == 0 || rest < rest_needed_ ||
      since(pulse.oldest_news, pulse.last_progress) < rest_needed_ / 2)
    return false;
  if (rest >= kLongRest && is_same_moment(std::exchange(long_rest_examined_, pulse.last_progress), pulse.last_progress))
    return false;
  rest_needed_ = std::min(2 * rest, kLongRest);
  last_rest_examination_ = pulse.now;
  return true;
}

bool ExaminationSchedule::is_wait_due(const JobPulse& pulse) {
  if (pulse.waiting_since == 0) return false;
  if (!is_same_moment(std::exchange(examined_wait_began_, pulse.waiting_since), pulse.waiting_since))
    examined_wait_ = 0;
  Nanoseconds next = examined_wait_ != 0 ? 2 * examined_wait_ : kLongRest;
  for (const Nanoseconds wait : waits_) {
    if (wait > examined_wait_) next = std::min(next, wait);
  }
  const Nanoseconds waited = since(pulse.oldest_news, pulse.waiting_since);
  if (waited < next) return false;
  examined_wait_ = waited;
  return true;
}

}  // namespace oddrank
