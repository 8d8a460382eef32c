// What /proc says of a process. Shared by the recorder and the supervisor, which must agree on identity.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>

namespace oddrank {

struct ProcessInfo {
  char state;
  pid_t parent;
  std::uint64_t threads;
  std::uint64_t start;
  std::uint64_t cpu_ticks;  // with those of the children that it has waited for

  // A leader that has left other threads running shows as a zombie too.
  [[nodiscard]] bool has_ended() const { return (state == 'Z' || state == 'X') && threads <= 1; }
  [[nodiscard]] bool is_suspended() const { return state == 'T' || state == 't'; }
};

std::optional<ProcessInfo> read_process_info(pid_t pid);
std::uint64_t own_pid_namespace();
std::array<char, 64> own_host_name();

}  // namespace oddrank
