#include "launcher/job/process_tree.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "tracer/log/clock.h"

namespace oddrank {
namespace {

// srun keeps a second srun, which gives the nodes back to the scheduler if the first is killed.
bool is_guardian(const Process& process) {
  return process.name() == "srun" && Process{process.info.parent, {}}.name() == "srun";
}

// Parents go first, so that none gets to react to a child's death by starting another.
void send_to(const Processes& processes, int signal) {
  for (const Process& process : processes) {
    if (!process.is_alive()) continue;
    kill(process.pid, signal);
    if (process.info.is_suspended()) kill(process.pid, SIGCONT);
  }
}

}  // namespace

void end_processes(const Processes& processes, Nanoseconds patience, const std::function<bool()>& pause) {
  Processes others;
  Processes guardians;
  for (const Process& process : processes) (is_guardian(process) ? guardians : others).push_back(process);
  const auto await = [&](const Processes& awaited, Nanoseconds time) {
    for (const Nanoseconds deadline = read_clock() + time;
         std::ranges::any_of(awaited, &Process::is_alive) && read_clock() < deadline && !pause();) {
    }
  };
  if (patience != 0) send_to(others, SIGTERM);
  await(processes, patience);
  send_to(others, SIGKILL);
  await(guardians, kSecond);
  send_to(guardians, SIGKILL);
  // A process in the kernel, as on a dead file server, cannot be killed. It is not waited for long.
  await(processes, 5 * kSecond);
}

}  // namespace oddrank
