// Finds the ranks of a running job on this host, from what their launcher has told them.
#pragma once

#include <map>
#include <optional>

#include "launcher/base/processes.h"
#include "tracer/reader/call.h"

namespace oddrank {

struct FoundJob {
  std::map<Rank, Process> ranks;
  int world_size = 0;
  Ranks gone;
  Process launcher{};
};

// `named` is the launcher, one of its ancestors, or a rank. Without it, this host must have one job. Throws UsageError.
FoundJob find_job(const Processes& all, std::optional<pid_t> named);

// Throws UsageError, which says what to change, if this user may not read the process's memory.
void require_access(const Process& process);

}  // namespace oddrank
