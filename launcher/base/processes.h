// Lists the processes of this host, and reads what /proc says of them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tracer/base/process_info.h"

namespace oddrank {

struct Process {
  pid_t pid;
  ProcessInfo info;

  [[nodiscard]] std::string name() const;
  // False also if its id has gone to another process.
  [[nodiscard]] bool is_alive() const;
  // The text of /proc/PID/FILE. Empty if it cannot be read.
  [[nodiscard]] std::string read(std::string_view file) const;
  // What each of its descriptors refers to: a path, or a text such as "pipe:[123]".
  [[nodiscard]] std::map<int, std::string> open_files() const;
};
using Processes = std::vector<Process>;

// Parents come before their children. Processes that have ended, and have not been waited for, are among them.
Processes list_processes();
// The living descendants of this process, parents before their children.
Processes list_descendants();
// The processes of `all` that `is_root` chooses, and their descendants.
Processes with_descendants(const Processes& all, const std::function<bool(const Process&)>& is_root);

}  // namespace oddrank
