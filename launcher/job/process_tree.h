// Finds and ends processes that descend from oddrank. No other process is ever signalled.
#pragma once

#include <sys/types.h>

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "tracer/base/process_info.h"
#include "tracer/log/vocabulary.h"

namespace oddrank {

struct Process {
  pid_t pid;
  ProcessInfo info;

  [[nodiscard]] std::string name() const;
  // False also if its id has gone to another process.
  [[nodiscard]] bool is_alive() const;
};
using Processes = std::vector<Process>;

// The living descendants, parents before their children.
Processes list_descendants();

// The processes of `all` that `is_root` chooses, and their descendants.
Processes with_descendants(const Processes& all, const std::function<bool(const Process&)>& is_root);

// Sends SIGTERM, and SIGKILL to those that are left after `patience`. `pause` sleeps for a moment, and returns true to
// cut the patience short.
void end_processes(const Processes& processes, Nanoseconds patience, const std::function<bool()>& pause);

}  // namespace oddrank
