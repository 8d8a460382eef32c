// Writes a job's vital signs in Prometheus's text format.
#pragma once

#include "report/report.h"

namespace oddrank {

// What the report does not hold.
struct Vitals {
  struct SlowestRank {
    Rank rank;
    std::string host;
    std::optional<DevicePlace> device;
    Nanoseconds delay;
  };

  double unix_time = 0;
  bool is_running = true;
  std::optional<std::uint32_t> step;
  Nanoseconds longest_wait = 0;
  std::optional<SlowestRank> slowest;
};

std::string render_metrics(const Report& report, const Vitals& vitals);

}  // namespace oddrank
