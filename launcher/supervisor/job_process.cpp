#include "launcher/supervisor/job_process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>

#include <fstream>
#include "launcher/base/console.h"
#include "tracer/base/process_info.h"
#include "tracer/log/clock.h"

namespace oddrank {
namespace {

constexpr std::array kRequestsToEnd{SIGINT, SIGTERM, SIGHUP, SIGQUIT};
constexpr std::array kPassedOn{SIGUSR1, SIGUSR2};
constexpr int kSignalStatusBase = 128;

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Parents come before their children, so that none gets to react to a child's death by starting another.
std::vector<pid_t> living_descendants() {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end; entry.increment(error)) {
    const pid_t pid = std::atoi(entry->path().filename().c_str());
    const auto process = pid > 0 ? read_process_info(pid) : std::nullopt;
    if (process && !process->has_ended()) children.emplace(process->parent, pid);
  }
  std::vector<pid_t> family{getpid()};
  for (std::size_t index = 0; index < family.size(); ++index) {
    for (auto [child, end] = children.equal_range(family[index]); child != end; ++child)
      family.push_back(child->second);
  }
  family.erase(family.begin());
  return family;
}

// Not posix_spawn, which leaves the C library's own signals ignored in the job. Returns an error number.
int start(const std::vector<std::string>& command, const std::vector<std::string>& environment, const sigset_t& mask,
          pid_t& pid) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return errno;
  const FileDescriptor reading(ends[0]);
  FileDescriptor writing(ends[1]);
  pid = fork();
  if (pid < 0) return errno;
  if (pid == 0) {
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    execvpe(command.front().c_str(), pointers_to(command).data(), pointers_to(environment).data());
    const int error = errno;
    _exit(write(writing.get(), &error, sizeof error) > 0 ? 1 : 2);
  }
  writing = FileDescriptor();
  int error = 0;
  return read(reading.get(), &error, sizeof error) == sizeof error ? error : 0;
}

std::string name_of_process(pid_t pid) {
  std::string name;
  std::getline(std::ifstream(fmt::format("/proc/{}/comm", pid)), name);
  return name;
}

// srun keeps a second srun, which gives the nodes back to the scheduler if the first is killed.
void signal_descendants(int signal, bool spares_guardians) {
  for (const pid_t pid : living_descendants()) {
    const ProcessInfo process = read_process_info(pid).value_or(ProcessInfo{});
    if (spares_guardians && name_of_process(pid) == "srun" && name_of_process(process.parent) == "srun") continue;
    kill(pid, signal);
    if (process.is_suspended()) kill(pid, SIGCONT);
  }
}

}  // namespace

JobProcess::JobProcess(const std::vector<std::string>& command, const std::vector<std::string>& environment) {
  sigset_t watched;
  sigemptyset(&watched);
  std::signal(SIGCHLD, SIG_DFL);
  // The last two would end oddrank for writing to a closed pipe, or past a file-size limit.
  for (const int signal : {SIGCHLD, SIGPIPE, SIGXFSZ}) sigaddset(&watched, signal);
  for (const int signal : kPassedOn) sigaddset(&watched, signal);
  for (const int signal : kRequestsToEnd) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&watched, signal);  // as under nohup
  }
  sigset_t original;
  sigprocmask(SIG_BLOCK, &watched, &original);
  signals_ = FileDescriptor(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
  // Ranks start sessions of their own, and outlive their launcher. This keeps them descendants.
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  const int error = start(command, environment, original, pid_);
  const bool is_searched_for = command.front().find('/') == std::string::npos;
  if (error != 0) {
    throw UsageError(fmt::format("cannot run '{}': {}", command.front(),
                                 error == ENOENT && is_searched_for ? "command not found" : std::strerror(error)));
  }
}

std::optional<JobProcess::Interruption> JobProcess::wait(Nanoseconds timeout, int also) {
  std::array<pollfd, 2> sources{{{signals_.get(), POLLIN, 0}, {also, POLLIN, 0}}};
  poll(sources.data(), sources.size(), static_cast<int>(timeout / kMillisecond));
  reap();
  std::optional<Interruption> interruption;
  for (signalfd_siginfo received{}; read(signals_.get(), &received, sizeof received) == sizeof received;) {
    const auto signal = static_cast<int>(received.ssi_signo);
    if (std::ranges::count(kPassedOn, signal) != 0) pass_on(signal);
    if (std::ranges::count(kRequestsToEnd, signal) != 0)
      interruption = {signal, received.ssi_code == SI_KERNEL && signal != SIGHUP};
  }
  return interruption;
}

void JobProcess::reap() {
  int status = 0;
  pid_t ended = 0;
  while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
    if (ended == pid_) exit_status_ = WIFSIGNALED(status) ? kSignalStatusBase + WTERMSIG(status) : WEXITSTATUS(status);
  }
  // It ended while its stack was being sampled, and libdw took the status.
  if (ended < 0 && errno == ECHILD && !exit_status_) exit_status_ = 1;
}

bool JobProcess::has_descendants() { return !living_descendants().empty(); }

bool JobProcess::has_idle_mpi_launcher() const {
  const std::vector<pid_t> family = living_descendants();
  return std::ranges::any_of(family, [&](pid_t pid) {
    const std::string name = name_of_process(pid);
    const auto is_child = [&](pid_t other) { return read_process_info(other).value_or(ProcessInfo{}).parent == pid; };
    return (name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "orterun" || name == "prterun") &&
           std::ranges::none_of(family, is_child);
  });
}

void JobProcess::pass_on(int signal) {
  if (!exit_status_) kill(pid_, signal);
}

void JobProcess::end_all(Nanoseconds patience) {
  constexpr Nanoseconds kInterval = 10 * kMillisecond;
  signal_descendants(SIGTERM, true);
  for (const Nanoseconds deadline = read_clock() + patience;
       has_descendants() && read_clock() < deadline && !wait(kInterval);) {
  }
  const auto is_guardian = [](pid_t pid) { return name_of_process(pid) == "srun"; };
  signal_descendants(SIGKILL, true);
  for (const Nanoseconds deadline = read_clock() + kSecond;
       std::ranges::any_of(living_descendants(), is_guardian) && read_clock() < deadline;)
    wait(kInterval);
  // A process in the kernel, as on a dead file server, cannot be killed. It is not waited for long.
  for (const Nanoseconds deadline = read_clock() + 5 * kSecond; has_descendants() && read_clock() < deadline;
       wait(kInterval)) {
    signal_descendants(SIGKILL, false);
  }
  reap();
}

}  // namespace oddrank
