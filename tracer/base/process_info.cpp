#include "tracer/base/process_info.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

namespace oddrank {

std::optional<ProcessInfo> read_process_info(pid_t pid) {
  const int file = open(("/proc/" + std::to_string(pid) + "/stat").c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::array<char, 1024> text{};
  const ssize_t length = read(file, text.data(), text.size() - 1);
  close(file);
  // The command name may hold anything, so fields are counted from its closing bracket.
  char* cursor = length > 0 ? std::strrchr(text.data(), ')') : nullptr;
  if (cursor == nullptr || std::strlen(cursor) < 4) return std::nullopt;
  const char state = cursor[2];
  cursor += 3;
  constexpr std::size_t kParent = 4;
  constexpr std::size_t kTimes = 14;
  constexpr std::size_t kThreads = 20;
  constexpr std::size_t kStart = 22;
  std::array<std::uint64_t, kStart + 1> fields{};
  for (std::size_t field = kParent; field <= kStart; ++field) fields[field] = std::strtoull(cursor, &cursor, 10);
  const std::uint64_t ticks = fields[kTimes] + fields[kTimes + 1] + fields[kTimes + 2] + fields[kTimes + 3];
  return ProcessInfo{state, static_cast<pid_t>(fields[kParent]), fields[kThreads], fields[kStart], ticks};
}

std::uint64_t own_pid_namespace() {
  struct stat status {};
  return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

std::array<char, 64> own_host_name() {
  std::array<char, 64> name{};
  gethostname(name.data(), name.size() - 1);
  return name;
}

}  // namespace oddrank
