#include "launcher/job/process_tree.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>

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

std::string Process::name() const {
  std::string name;
  std::getline(std::ifstream(fmt::format("/proc/{}/comm", pid)), name);
  return name;
}

bool Process::is_alive() const {
  const std::optional<ProcessInfo> now = read_process_info(pid);
  return now && now->start == info.start && !now->has_ended();
}

Processes list_descendants() {
  std::multimap<pid_t, Process> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end; entry.increment(error)) {
    const pid_t pid = std::atoi(entry->path().filename().c_str());
    const auto info = pid > 0 ? read_process_info(pid) : std::nullopt;
    if (info && !info->has_ended()) children.emplace(info->parent, Process{pid, *info});
  }
  Processes family{{getpid(), {}}};
  for (std::size_t index = 0; index < family.size(); ++index) {
    for (auto [child, end] = children.equal_range(family[index].pid); child != end; ++child)
      family.push_back(child->second);
  }
  family.erase(family.begin());
  return family;
}

Processes with_descendants(const Processes& all, const std::function<bool(const Process&)>& is_root) {
  Processes chosen;
  std::set<pid_t> ids;
  for (const Process& process : all) {
    if (!ids.contains(process.info.parent) && !is_root(process)) continue;
    ids.insert(process.pid);
    chosen.push_back(process);
  }
  return chosen;
}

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
