// Holds one thread of another process still, so that its stack can be read.
#pragma once

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "tracer/log/clock.h"

namespace oddrank {

// libdw's own way sends SIGSTOP, and takes the exit status of a process that ends meanwhile. This does neither.
// A thread that does not pause in time stays traced, and is let go only when the calling thread ends.
class PausedThread {
 public:
  explicit PausedThread(pid_t thread) : thread_(thread) {
    constexpr Nanoseconds kPatience = 500 * kMillisecond;
    if (ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0 || ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr) != 0)
      return;
    siginfo_t change{};
    for (const Nanoseconds deadline = read_clock() + kPatience; change.si_pid == 0 && read_clock() < deadline;) {
      if (waitid(P_PID, static_cast<id_t>(thread), &change, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL) != 0)
        return;
      if (change.si_pid == 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    is_paused_ = change.si_pid != 0 && (change.si_code == CLD_TRAPPED || change.si_code == CLD_STOPPED);
    // A signal that was on its way may have stopped the thread first, and must still arrive.
    if (is_paused_ && change.si_status >> 8 == 0 && ptrace(PTRACE_GETSIGINFO, thread, nullptr, &change) == 0 &&
        change.si_code >> 8 != PTRACE_EVENT_STOP)
      held_signal_ = change.si_signo;
  }
  PausedThread(const PausedThread&) = delete;
  PausedThread& operator=(const PausedThread&) = delete;
  ~PausedThread() {
    if (is_paused_) ptrace(PTRACE_DETACH, thread_, nullptr, held_signal_);
  }

  explicit operator bool() const { return is_paused_; }

 private:
  pid_t thread_;
  bool is_paused_ = false;
  long held_signal_ = 0;
};

}  // namespace oddrank
