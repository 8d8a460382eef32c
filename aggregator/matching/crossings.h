// Collects crossings: collectives that fit each other, but serve different modules or come from different lines.
// Whether that is a fault depends on what else the ranks did, so they are only collected here.
#pragma once

#include <set>

#include "aggregator/matching/mismatch.h"

namespace oddrank {

class Crossings {
 public:
  // The calls have one sequence number. `do_fit` says that their arguments agree.
  void add(const Calls& calls, bool do_fit);

  [[nodiscard]] const std::vector<Mismatch>& entries() const { return entries_; }
  // Whether all members have ever reduced from one line, or served one module.
  [[nodiscard]] bool has_agreed_on_a_line() const { return has_agreed_on_a_line_; }
  [[nodiscard]] const std::set<const std::string*>& agreed_modules() const { return agreed_modules_; }

 private:
  std::vector<Mismatch> entries_;
  std::set<const std::string*> agreed_modules_;
  bool has_agreed_on_a_line_ = false;
};

// The module that a call serves, or null. In the backward pass that says little: any parameter may fill a bucket.
inline const std::string* served_by(const Call& call) {
  return call.service != Service::kNone || call.phase == Phase::kForward ? call.module : nullptr;
}

}  // namespace oddrank
