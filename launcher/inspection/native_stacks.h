// Reads the native stacks of another process, whose threads are paused for a moment each.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>

#include "launcher/inspection/dwfl_session.h"
#include "tracer/reader/events.h"

namespace oddrank {

class NativeStacks {
 public:
  explicit NativeStacks(pid_t process);

  // Takes the stack of one thread or, for 0, of all. Those that cannot be read are left out.
  std::map<ThreadId, RawStack> take(ThreadId only = 0);
  // The address of a function of the C library within that process.
  std::optional<std::uint64_t> find_in_libc(std::string_view function);

 private:
  DwflSession session_;
  bool is_attached_;
};

}  // namespace oddrank
