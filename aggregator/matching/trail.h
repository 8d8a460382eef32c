// Keeps the latest run of a group's collectives that paired up although their members' stacks differed.
#pragma once

#include <set>
#include <unordered_set>

#include <algorithm>
#include <utility>
#include "aggregator/matching/tracked_call.h"

namespace oddrank {

// Such calls are no fault by themselves. But if the job breaks before the ranks meet again, the first is the suspect.
class Trail {
 public:
  // The calls have one sequence number. Once the group `is_out_of_step`, no later call ends the run.
  void add(const Calls& calls, bool is_out_of_step) {
    const RawStack* site = calls.front()->site;
    if (std::ranges::count(calls, site, &Call::site) != std::ssize(calls)) {
      if (run_.size() < kLongestRun) run_.push_back(calls);
    } else if (!is_out_of_step) {
      for (const Calls& earlier : std::exchange(run_, {})) {
        if (survived_.size() < kMostSites) survived_.insert(sites_of(earlier));
      }
      if (shared_.size() < kMostSites) shared_.insert(site);
    }
  }

  [[nodiscard]] const std::vector<Calls>& run() const { return run_; }
  // Whether calls from the same stacks have paired up before, and the ranks then met again.
  [[nodiscard]] bool was_survived(const Calls& calls) const { return survived_.contains(sites_of(calls)); }
  // Whether all members have once made a call together from this stack.
  [[nodiscard]] bool was_shared(const Call& call) const { return shared_.contains(call.site); }

 private:
  static constexpr std::size_t kLongestRun = 32;
  static constexpr std::size_t kMostSites = 4096;

  static std::set<const RawStack*> sites_of(const Calls& calls) {
    std::set<const RawStack*> sites;
    for (const CallPtr& call : calls) sites.insert(call->site);
    return sites;
  }

  std::vector<Calls> run_;
  std::set<std::set<const RawStack*>> survived_;
  std::unordered_set<const RawStack*> shared_;
};

}  // namespace oddrank
