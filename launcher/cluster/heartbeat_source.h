#pragma once

#include <vector>

#include "launcher/cluster/messages.h"
#include "launcher/analysis/log_server.h"

namespace oddrank {

// Follows the logs of one node, and sums them up in a few bytes.
class PulseSource {
 public:
  explicit PulseSource(const LogServer& logs) : logs_(logs) {}

  // Skipping to the latest calls is cheaper, but leaves checkpoints that only ranks read at the same moment share.
  void read(bool may_skip);
  message::Pulse take(Nanoseconds now);
  // The next pulse repeats it.
  void forget_roll() { logs_in_roll_ = 0; }

 private:
  struct Followed {
    const RankLog* log;
    LogReader reader;
    PulseTaker taker;
    bool is_done = false;
  };

  const LogServer& logs_;
  std::vector<Followed> followed_;
  CheckpointBook sent_;
  std::size_t logs_in_roll_ = 0;
};

}  // namespace oddrank
