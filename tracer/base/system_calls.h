// System calls that glibc 2.28 and its headers do not know by name.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace oddrank {

inline std::uint32_t own_thread_id() { return static_cast<std::uint32_t>(syscall(SYS_gettid)); }

// Calls that were added after Linux 5.0 have one number on all processors.
inline int open_process_descriptor(std::uint32_t pid) {
  constexpr long kPidfdOpen = 434;
  return static_cast<int>(syscall(kPidfdOpen, pid, 0));
}

inline void close_descriptors_from(int first) {
  constexpr long kCloseRange = 436;
  if (syscall(kCloseRange, first, ~0U, 0) == 0) return;
  for (int file = first; file < getdtablesize(); ++file) close(file);
}

}  // namespace oddrank
