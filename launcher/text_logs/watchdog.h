// Reads the messages of PyTorch's NCCL watchdog, and says which ranks they show to be absent or behind.
#pragma once

#include <map>

#include "aggregator/result/finding.h"
#include "launcher/text_logs/lines.h"

namespace oddrank::text {

struct TimedOutCall {
  std::int64_t sequence = 0;
  std::string operation;                 // empty if the text does not say
  std::optional<std::int64_t> elements;  // of its input
  std::string group;                     // empty if the text does not say
  bool may_be_default = true;            // its rank in the group is its world rank
};

struct WatchdogRank {
  struct Counts {
    std::int64_t enqueued = 0;
    std::int64_t completed = 0;
  };
  std::optional<TimedOutCall> timeout;   // the first
  std::map<std::string, Counts> counts;  // by group
  std::vector<Frame> stack;              // of the call that timed out
};

class WatchdogMessages {
 public:
  void add(const Message& message);
  [[nodiscard]] const std::map<Rank, WatchdogRank>& ranks() const { return ranks_; }

 private:
  void add_statement(std::optional<Rank> tagged, std::string_view text);

  std::map<Rank, WatchdogRank> ranks_;
  std::optional<Rank> listing_stack_;
};

// Nothing if no call has timed out.
std::optional<Finding> judge_watchdog(const std::map<Rank, WatchdogRank>& ranks, int world_size);

}  // namespace oddrank::text
