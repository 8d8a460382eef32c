// Words what a rank waits for outside the communication libraries.
#pragma once

#include <fmt/format.h>

#include <string>

#include "aggregator/state/rank_state.h"

namespace oddrank {

// Completes "Rank 1 ...".
inline std::string describe_blockage(const Blockage& blockage) {
  switch (blockage.what) {
    case Awaited::kStoreKey: return fmt::format("waits for the store key {}", blockage.subject);
    case Awaited::kLockFile: return fmt::format("waits for the lock file {}", blockage.subject);
    case Awaited::kPipe: return "reads from a queue or pipe that none of its worker processes has open";
    case Awaited::kDeadChild: break;
  }
  return fmt::format("has lost a worker: its child process {}", blockage.subject);
}

inline std::string hint_on_blockage(Awaited what) {
  switch (what) {
    case Awaited::kStoreKey: return "look at the rank that should set that key.";
    case Awaited::kLockFile:
      return "find the process that holds the lock. If it has died, and has left the file behind, remove the file.";
    default: return "find out why the worker process ended. A wait with a timeout would notice its end.";
  }
}

}  // namespace oddrank
