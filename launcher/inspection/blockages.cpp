#include "launcher/inspection/blockages.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <sstream>

#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// The last field of a dead process's status line is what `wait` would return.
std::optional<Blockage> describe_failure(const Process& child) {
  const std::string line = child.read("stat");
  const int status = std::atoi(line.substr(line.rfind(' ') + 1).c_str());
  if (!child.info.has_ended() || status == 0) return std::nullopt;
  return Blockage{Awaited::kDeadChild, WIFSIGNALED(status)
                                           ? fmt::format("{} was ended by {}", child.pid, name_signal(WTERMSIG(status)))
                                           : fmt::format("{} exited with status {}", child.pid, WEXITSTATUS(status))};
}

bool is_open_elsewhere(const std::string& pipe, const Process& rank, const Processes& all) {
  const Processes job = with_descendants(all, [&](const Process& process) { return process.pid == rank.info.parent; });
  return std::ranges::any_of(job, [&](const Process& other) {
    return other.pid != rank.pid &&
           std::ranges::count(other.open_files(), pipe, &std::pair<const int, std::string>::second) != 0;
  });
}

}  // namespace

bool SystemCall::notices_pause() const {
#ifdef SYS_epoll_wait
  if (number == SYS_epoll_wait) return true;
#endif
  constexpr std::array<long, 9> kInterrupted{SYS_epoll_pwait,     SYS_semop,        SYS_semtimedop,
                                             SYS_rt_sigtimedwait, SYS_io_getevents, SYS_recvfrom,
                                             SYS_recvmsg,         SYS_sendto,       SYS_sendmsg};
  return std::ranges::count(kInterrupted, number) != 0;
}

SystemCall system_call_of(const Process& process, ThreadId thread) {
  std::istringstream fields(process.read(fmt::format("task/{}/syscall", thread)));
  SystemCall call;
  return fields >> call.number >> std::hex >> call.arguments[0] >> call.arguments[1] ? call : SystemCall{};
}

std::vector<Blockage> find_blockages(const Process& rank, ThreadId thread, const Processes& all) {
  const SystemCall call = system_call_of(rank, thread);
  if (call.number < 0) return {};
  const std::string file = rank.open_files()[static_cast<int>(call.arguments[0])];
  if (call.number == SYS_flock ||
      (call.number == SYS_fcntl && (call.arguments[1] == F_SETLKW || call.arguments[1] == F_OFD_SETLKW)))
    return {{Awaited::kLockFile, file}};
  std::vector<Blockage> blockages;
  for (const Process& other : all) {
    if (auto failure = other.info.parent == rank.pid ? describe_failure(other) : std::nullopt)
      blockages.push_back(std::move(*failure));
  }
  if (blockages.empty() && call.number == SYS_read && call.arguments[0] != 0 && file.starts_with("pipe:") &&
      !is_open_elsewhere(file, rank, all))
    blockages.push_back({Awaited::kPipe, ""});
  return blockages;
}

}  // namespace oddrank
