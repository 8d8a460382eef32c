// Works out who keeps whom waiting in a group's collectives.
#pragma once

#include <list>

#include "aggregator/matching/tracked_call.h"

namespace oddrank {

inline constexpr Nanoseconds kNoticeableDelay = 2 * kMillisecond;

// How long a rank has kept others waiting in collectives, and how long they have kept it waiting.
struct Delays {
  Nanoseconds caused = 0;  // from the last but one's arrival until its own
  Nanoseconds suffered = 0;
  Nanoseconds longest = 0;
  std::uint64_t late_calls = 0;  // of those that were read; the times are estimates for all
  CallPtr example;

  void add(const Delays& more) {
    caused += more.caused;
    suffered += more.suffered;
    late_calls += more.late_calls;
    if (more.longest > longest) std::tie(longest, example) = std::tie(more.longest, more.example);
  }
  // One long pause, as for saving a model, makes no straggler. Nor does being late from having waited elsewhere.
  [[nodiscard]] Nanoseconds net() const { return caused - std::min(caused, longest + suffered); }
};

class DelayCounter {
 public:
  explicit DelayCounter(std::size_t members) : members_(members) {}

  // The calls have paired up, and stand for `weight` like them.
  void add(const Calls& calls, double weight);
  // Counts the calls that devices have reached since they paired up.
  void catch_up();
  [[nodiscard]] const Delays& of(int member) const { return members_[static_cast<std::size_t>(member)].delays; }

 private:
  struct Member {
    Delays delays;
    // Calls overlap if they do not block, and no moment may count twice.
    Nanoseconds caused_until = 0;
    Nanoseconds suffered_until = 0;
  };

  void count(const Calls& calls, double weight);

  std::vector<Member> members_;
  std::list<std::pair<Calls, double>> on_devices_;
};

}  // namespace oddrank
