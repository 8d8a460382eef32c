// Notices when the ranks of this host last recorded anything, computed, read or wrote.
#pragma once

#include <optional>
#include <vector>

#include "launcher/inspection/effort.h"
#include "launcher/runs/rank_log.h"

namespace oddrank {

class MovementWatch {
 public:
  // Call this several times a second. Processes are looked at only while no log grows. 0 if no rank lives here.
  Nanoseconds last_movement(const std::vector<RankLog*>& logs, Nanoseconds now);

 private:
  Nanoseconds last_movement_ = 0;
  Nanoseconds last_look_ = 0;
  std::uint64_t records_ = 0;
  std::optional<Effort> effort_;
};

}  // namespace oddrank
