#include "launcher/job/job_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include <utility>
#include "launcher/base/console.h"
#include "tracer/base/process_info.h"
#include "tracer/log/clock.h"

namespace oddrank {
namespace {

constexpr std::array kRequestsToEnd{SIGINT, SIGTERM, SIGHUP, SIGQUIT};
constexpr std::array kPassedOn{SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGPWR, SIGIO, SIGURG, SIGWINCH};
constexpr int kSignalStatusBase = 128;

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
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

bool is_passed_on(int signal) {
  return std::ranges::count(kPassedOn, signal) != 0 || (signal >= SIGRTMIN && signal <= SIGRTMAX);
}

FileDescriptor watch_signals(sigset_t& original_mask) {
  sigset_t watched;
  sigemptyset(&watched);
  std::signal(SIGCHLD, SIG_DFL);
  // The last two would end oddrank for writing to a closed pipe, or past a file-size limit.
  for (const int signal : {SIGCHLD, SIGPIPE, SIGXFSZ}) sigaddset(&watched, signal);
  for (int signal = 1; signal <= SIGRTMAX; ++signal) {
    if (is_passed_on(signal)) sigaddset(&watched, signal);
  }
  for (const int signal : kRequestsToEnd) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&watched, signal);  // as under nohup
  }
  sigprocmask(SIG_BLOCK, &watched, &original_mask);
  return FileDescriptor(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
}

bool is_mpi_launcher(const Process& process) {
  const std::string name = process.name();
  return name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "orterun" || name == "prterun";
}

}  // namespace

JobProcess::JobProcess(const std::vector<std::string>& command, const std::vector<std::string>& environment)
    : signals_(watch_signals(original_mask_)) {
  // Ranks start sessions of their own, and outlive their launcher. This keeps them descendants.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const int error = start(command, environment, original_mask_, pid_);
  const bool is_searched_for = command.front().find('/') == std::string::npos;
  if (error != 0) {
    throw UsageError(fmt::format("cannot run '{}': {}", command.front(),
                                 error == ENOENT && is_searched_for ? "command not found" : std::strerror(error)));
  }
}

std::optional<JobProcess::Interruption> JobProcess::wait(Nanoseconds timeout, int also) {
  std::array<pollfd, 2> sources{{{signals_.get(), POLLIN, 0}, {also, POLLIN, 0}}};
  poll(sources.data(), sources.size(), interruption_ ? 0 : static_cast<int>(timeout / kMillisecond));
  take_signals();
  reap();
  return std::exchange(interruption_, std::nullopt);
}

void JobProcess::take_signals() {
  constexpr Nanoseconds kEcho = 100 * kMillisecond;
  for (signalfd_siginfo received{}; read(signals_.get(), &received, sizeof received) == sizeof received;) {
    const auto signal = static_cast<int>(received.ssi_signo);
    const bool asks_to_end = std::ranges::count(kRequestsToEnd, signal) != 0;
    // The kernel's SIGXCPU is about oddrank's own time.
    if ((!asks_to_end && !is_passed_on(signal)) || (signal == SIGXCPU && received.ssi_code == SI_KERNEL)) continue;
    // Tools such as timeout send one request twice: to the process and to its group.
    const bool is_echo = signal == last_request_ && read_clock() < last_request_at_ + kEcho;
    const bool has_reached_job = witness_.has_got(signal) && (exit_status_ || getpgid(pid_) == getpgrp());
    if (asks_to_end && !is_echo) {
      interruption_ = {signal, has_reached_job};
      last_request_ = signal;
      last_request_at_ = read_clock();
    } else if (!asks_to_end && !has_reached_job && received.ssi_code == SI_QUEUE && !exit_status_) {
      sigqueue(pid_, signal, {.sival_ptr = reinterpret_cast<void*>(received.ssi_ptr)});
    } else if (!asks_to_end && !has_reached_job) {
      pass_on(signal);
    }
  }
}

void JobProcess::reap() {
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (WIFSTOPPED(status)) continue;
    if (ended == pid_) exit_status_ = WIFSIGNALED(status) ? kSignalStatusBase + WTERMSIG(status) : WEXITSTATUS(status);
    // A shell that dies of the signal has not told its children, which are now oddrank's.
    if (told_.erase(ended) != 0 && WIFSIGNALED(status) && WTERMSIG(status) == last_request_)
      pass_on_to_children(last_request_);
  }
}

Processes JobProcess::processes() const {
  Processes all = list_descendants();
  std::erase_if(all, [&](const Process& process) { return process.pid == witness_.pid(); });
  return all;
}

void JobProcess::pass_on(int signal) {
  told_.clear();
  if (exit_status_) return pass_on_to_children(signal);
  told_.insert(pid_);
  kill(pid_, signal);
}

void JobProcess::pass_on_to_children(int signal) {
  for (const Process& process : processes()) {
    if (process.info.parent == getpid() && told_.insert(process.pid).second) kill(process.pid, signal);
  }
}

bool JobProcess::end_ranks(const std::vector<pid_t>& ranks) {
  const std::set<pid_t> wanted(ranks.begin(), ranks.end());
  const Processes all = processes();
  const Processes doomed = with_descendants(all, [&](const Process& process) { return wanted.contains(process.pid); });
  std::set<pid_t> parents;
  std::size_t found = 0;
  for (const Process& process : doomed) {
    parents.insert(process.info.parent);
    found += wanted.count(process.pid);
  }
  launchers_of_ended_ranks_ = all;
  std::erase_if(launchers_of_ended_ranks_, [&](const Process& process) { return !parents.contains(process.pid); });
  end(doomed, kPatienceWhenStuck);
  return found == wanted.size();
}

Processes JobProcess::find(Launchers launchers) const {
  const Processes all = processes();
  return with_descendants(all, [&](const Process& process) {
    const auto is_child = [&](const Process& other) { return other.info.parent == process.pid; };
    const auto is_same = [&](const Process& other) { return other.pid == process.pid && other.is_alive(); };
    if (launchers == Launchers::kOfEndedRanks) return std::ranges::any_of(launchers_of_ended_ranks_, is_same);
    if (launchers == Launchers::kIdleMpi) return is_mpi_launcher(process) && std::ranges::none_of(all, is_child);
    return is_mpi_launcher(process) || process.name() == "srun";
  });
}

std::optional<Nanoseconds> JobProcess::cpu_time_of(Launchers launchers) const {
  const Processes found = find(launchers);
  std::uint64_t ticks = 0;
  for (const Process& process : found) ticks += process.info.cpu_ticks;
  if (found.empty()) return std::nullopt;
  return ticks * (kSecond / static_cast<Nanoseconds>(sysconf(_SC_CLK_TCK)));
}

// An interruption cuts the patience short, and is kept for the next `wait`.
void JobProcess::end(const Processes& doomed, Nanoseconds patience) {
  end_processes(doomed, patience, [this] {
    const std::optional<Interruption> earlier = std::exchange(interruption_, std::nullopt);
    const std::optional<Interruption> fresh = wait(10 * kMillisecond);
    interruption_ = fresh ? fresh : earlier;
    return fresh.has_value();
  });
  reap();
}

void JobProcess::end_all(Nanoseconds patience) {
  // Processes that are being ended may start others.
  constexpr int kMostRounds = 3;
  for (int round = 0; round < kMostRounds && has_processes(); ++round) end(processes(), round == 0 ? patience : 0);
}

}  // namespace oddrank
