// Remembers which call has followed which, on any rank, so that a call that was left out can be recognised.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include <algorithm>
#include <utility>
#include "aggregator/matching/tracked_call.h"

namespace oddrank {

// Calls are known by their stacks.
class CallOrder {
 public:
  void add(const RawStack* from, const RawStack* to, Nanoseconds time) {
    constexpr std::size_t kMostSites = 1U << 16;
    if (from == nullptr || successors_.size() > kMostSites) return;
    Nanoseconds& first = successors_[from].try_emplace(to, time).first->second;
    first = std::min(first, time);
  }

  // Whether some rank went straight from one call to the other before `time`.
  [[nodiscard]] bool has_followed(const RawStack* from, const RawStack* to, Nanoseconds time = ~Nanoseconds{0}) const {
    const auto next = successors_.find(from);
    return next != successors_.end() && next->second.contains(to) && next->second.at(to) < time;
  }

  // Whether ranks have come from one call to the other within a few calls, without passing `avoided`.
  [[nodiscard]] bool leads_to(const RawStack* from, const RawStack* to, const RawStack* avoided) const {
    constexpr int kMostSteps = 16;
    std::set<const RawStack*> seen{from, avoided};
    std::vector<const RawStack*> reached{from};
    for (int step = 0; step < kMostSteps; ++step) {
      for (const RawStack* site : std::exchange(reached, {})) {
        if (has_followed(site, to)) return true;
        if (!successors_.contains(site)) continue;
        for (const auto& [next, time] : successors_.at(site)) {
          if (seen.insert(next).second) reached.push_back(next);
        }
      }
    }
    return false;
  }

 private:
  std::unordered_map<const RawStack*, std::map<const RawStack*, Nanoseconds>> successors_;
};

}  // namespace oddrank
