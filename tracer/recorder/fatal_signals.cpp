#include "tracer/recorder/fatal_signals.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include "tracer/hooking/symbols.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank {
namespace {

constexpr std::array kFaults{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
constexpr std::array kFatalUnlessHandled{SIGTERM, SIGINT,  SIGHUP,  SIGQUIT, SIGXCPU,
                                         SIGXFSZ, SIGPIPE, SIGALRM, SIGTRAP, SIGSYS};

// The program's own actions for the signals that on_signal stands in front of.
std::array<struct sigaction, NSIG> program_actions;
// A forked child inherits the handler but is no rank, and a vfork child even shares these variables.
std::atomic<pid_t> watching_process{0};
std::atomic<int> last_handled_signal{0};

struct sigaction& program_action(int signal) {
  return program_actions[static_cast<std::size_t>(signal)];
}

void on_signal(int signal, siginfo_t* info, void* context);

// A program that handles a request to end decides for itself how to; its exit is recorded instead.
void stand_in_front(int signal, bool of_handler_too) {
  struct sigaction action {};
  plain_sigaction(signal, nullptr, &action);
  if (action.sa_sigaction == on_signal || action.sa_handler == SIG_IGN) return;
  if (action.sa_handler != SIG_DFL && !of_handler_too) return;
  program_action(signal) = action;
  action.sa_sigaction = on_signal;
  action.sa_flags = (action.sa_flags & (SA_NODEFER | SA_RESTART)) | SA_SIGINFO | SA_ONSTACK;
  plain_sigaction(signal, &action, nullptr);
}

void on_signal(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const struct sigaction action = program_action(signal);
  const bool is_fatal = action.sa_handler == SIG_DFL;
  struct sigaction installed {};
  plain_sigaction(signal, nullptr, &installed);
  // Another handler may have found on_signal with a bare system call, and chain to it. Without oddrank, that handler
  // would have found nothing to call.
  const bool is_chained_to = installed.sa_sigaction != on_signal;
  if (is_chained_to && is_fatal) return;

  const bool has_info = info != nullptr && !is_chained_to;
  LogWriter* log = the_recorder.log();
  const bool is_own_fault =
      signal == SIGBUS && has_info && info->si_code > 0 && log != nullptr && log->survive_fault(info->si_addr);
  // Handlers of crashes print something, and raise the signal again.
  const bool is_raised_again = !is_own_fault && last_handled_signal.exchange(signal) == signal && is_fatal;
  if (!is_own_fault && !is_raised_again)
    the_recorder.record_signal(signal, has_info && info->si_code <= 0 ? info->si_pid : getpid());
  errno = saved_errno;
  if (is_own_fault) return;
  if (is_fatal) {
    plain_sigaction(signal, &action, nullptr);
    raise(signal);
    return;
  }
  if ((static_cast<unsigned>(action.sa_flags) & SA_RESETHAND) != 0) program_action(signal).sa_handler = SIG_DFL;
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
}

}  // namespace

void watch_fatal_signals() {
  if (watching_process.exchange(getpid()) == getpid()) return;
  last_handled_signal = 0;
  provide_signal_stack();
  for (const int signal : kFaults) stand_in_front(signal, true);
  for (const int signal : kFatalUnlessHandled) stand_in_front(signal, false);
}

bool are_fatal_signals_watched() { return watching_process == getpid(); }

void provide_signal_stack() {
  constexpr std::size_t kBytes = std::size_t{256} * 1024;
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, [](void* memory) {
      stack_t stack{};
      const stack_t none{.ss_flags = SS_DISABLE};
      if (sigaltstack(nullptr, &stack) == 0 && stack.ss_sp == memory && sigaltstack(&none, nullptr) != 0) return;
      munmap(memory, kBytes);
    });
    return created;
  }();
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) != 0 || (stack.ss_flags & SS_DISABLE) == 0) return;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return;
  stack = {.ss_sp = memory, .ss_flags = 0, .ss_size = kBytes};
  sigaltstack(&stack, nullptr);
  pthread_setspecific(key, memory);
}

int plain_sigaction(int signal, const struct sigaction* action, struct sigaction* old) {
  static constinit NextDefinition<decltype(plain_sigaction)> next{"sigaction"};
  return next.get()(signal, action, old);
}

void hide_signal_watch(int signal, struct sigaction& action) {
  if (action.sa_sigaction == on_signal) action = program_action(signal);
}

void renew_signal_watch(int signal) {
  const bool is_watched = std::ranges::count(kFaults, signal) + std::ranges::count(kFatalUnlessHandled, signal) != 0;
  const pid_t watcher = watching_process;
  // Some runtimes handle thousands of faults a second. Only SIGBUS can be the log's.
  if (is_watched && watcher != 0 && watcher == getpid()) stand_in_front(signal, signal == SIGBUS);
}

}  // namespace oddrank
