// Follows the logs of one node, and sums them up in heartbeats of a few bytes.
#pragma once

#include <vector>

#include "launcher/analysis/log_server.h"
#include "launcher/cluster/messages.h"
#include "launcher/runs/movement_watch.h"

namespace oddrank {

class HeartbeatSource {
 public:
  explicit HeartbeatSource(const LogServer& logs) : logs_(logs) {}

  void read();
  message::Heartbeat take(Nanoseconds now);
  // Makes the next heartbeat repeat the list of ranks.
  void forget_rank_list() { logs_listed_ = 0; }

 private:
  struct Followed {
    const RankLog* log;
    LogReader reader;
    HeartbeatTaker taker;
    bool is_done = false;
  };

  const LogServer& logs_;
  std::vector<Followed> followed_;
  DigestSampleBook sent_;
  MovementWatch movement_;
  std::size_t logs_listed_ = 0;
};

}  // namespace oddrank
