// Watches the process behind a log, to learn whether it is running, suspended or gone.
#pragma once

#include <map>

#include "launcher/runs/rank_log.h"
#include "tracer/base/file_descriptor.h"

namespace oddrank {

// Whether the log's pid means anything here.
bool is_local(const RankLog& log);

// Notes whether the process has gone or is suspended. `now` is 0 if it may have gone long ago.
void observe_process(RankLog& log, Nanoseconds now);

// Whether some of these processes live on this host, and all of those are suspended.
bool are_all_suspended(const std::vector<RankLog*>& logs);

// Learns at once, and in their order, of the deaths of ranks.
class DeathWatch {
 public:
  DeathWatch();

  // Readable when a watched process has ended.
  [[nodiscard]] int descriptor() const { return events_.get(); }
  // Like observe_process for every log, but ranks that died together keep their order.
  void observe(const std::vector<RankLog*>& logs, Nanoseconds now);

 private:
  FileDescriptor events_;
  std::map<std::uint32_t, FileDescriptor> processes_;  // by pid
  std::array<std::uint64_t, 2> oom_kills_;             // the host's count at the last two looks
  Nanoseconds oom_kills_counted_ = 0;
};

}  // namespace oddrank
