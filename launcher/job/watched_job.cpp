#include "launcher/job/watched_job.h"

#include <poll.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "launcher/job/process_tree.h"
#include "tracer/log/clock.h"

namespace oddrank {

WatchedJob::WatchedJob(End end) : end_(std::move(end)), last_work_(read_clock()) {
  sigset_t watched;
  sigemptyset(&watched);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&watched, signal);
  sigprocmask(SIG_BLOCK, &watched, nullptr);
  signals_ = FileDescriptor(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
  std::signal(SIGPIPE, SIG_IGN);
}

std::optional<Job::Interruption> WatchedJob::wait(Nanoseconds timeout, int also) {
  std::array<pollfd, 2> sources{{{signals_.get(), POLLIN, 0}, {also, POLLIN, 0}}};
  poll(sources.data(), sources.size(), static_cast<int>(timeout / kMillisecond));
  signalfd_siginfo received{};
  std::error_code ignored;
  // This is looked at before the logs are, so that they are read to their ends.
  is_told_to_end_ = (end_.file && std::filesystem::exists(*end_.file, ignored)) ||
                    (end_.process && read_process_info(*end_.process).value_or(ProcessInfo{.state = 'X'}).has_ended());
  if (read(signals_.get(), &received, sizeof received) != sizeof received) return std::nullopt;
  is_over_ = true;
  return Interruption{static_cast<int>(received.ssi_signo), true};
}

void WatchedJob::note_ranks(bool have_come, bool are_at_work) {
  // The next world of a job may take a moment to come up.
  constexpr Nanoseconds kLinger = 5 * kSecond;
  const Nanoseconds now = read_clock();
  if (are_at_work || !have_come) last_work_ = now;
  is_over_ |= end_.file || end_.process ? is_told_to_end_ : now > last_work_ + kLinger;
}

// These are the processes that wrote the logs, and the user has asked for this with --stop stuck.
bool WatchedJob::end_ranks(const std::vector<pid_t>& ranks) {
  const auto is_rank = [&](const Process& process) { return std::ranges::count(ranks, process.pid) != 0; };
  Processes doomed = list_processes();
  std::erase_if(doomed, std::not_fn(is_rank));
  // A process that has started this one, as pytest does, is never ended.
  std::erase_if(doomed, [](const Process& process) { return process.pid == getppid(); });
  end_processes(doomed, kPatienceWhenStuck, [] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return false;
  });
  return true;
}

}  // namespace oddrank
