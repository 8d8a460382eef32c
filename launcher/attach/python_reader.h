// Reads the Python stacks of another process with py-spy, which neither pauses it nor needs its GIL.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/base/processes.h"
#include "tracer/reader/events.h"

namespace oddrank {

struct PythonThread {
  ThreadId id = 0;  // 0 if the interpreter does not keep it
  RawStack stack;
  bool holds_gil = false;
  std::optional<int> spawn_index;  // the number that torch.multiprocessing has given the process
};

bool runs_python(const Process& process);

// The main thread comes first. Throws UsageError if py-spy is missing, and std::runtime_error if it fails.
std::vector<PythonThread> read_python_threads(const Process& process, bool with_spawn_index = false);

}  // namespace oddrank
