// Reads from /proc what a thread of another process waits for.
#pragma once

#include <vector>

#include "aggregator/state/rank_state.h"
#include "launcher/base/processes.h"

namespace oddrank {

struct SystemCall {
  long number = -1;  // -1 if the thread is in none, or that cannot be read
  std::array<std::uint64_t, 2> arguments{};

  // Whether the thread would see a pause, because the call then fails with EINTR instead of starting again.
  [[nodiscard]] bool notices_pause() const;
};

SystemCall system_call_of(const Process& process, ThreadId thread);

// `all` are the processes of the host. Only those of the rank's own launcher are looked into.
std::vector<Blockage> find_blockages(const Process& rank, ThreadId thread, const Processes& all);

}  // namespace oddrank
