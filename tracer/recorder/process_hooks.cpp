#include "tracer/recorder/process_hooks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "tracer/device/activity_status.h"
#include "tracer/recorder/memory_ledger.h"
#include "tracer/recorder/native_stack.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank {
namespace {

constexpr std::array kFaults{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
constexpr std::array kFatalUnlessHandled{SIGTERM, SIGINT,  SIGHUP,  SIGQUIT, SIGXCPU,
                                         SIGXFSZ, SIGPIPE, SIGALRM, SIGTRAP, SIGSYS};
constexpr int kStatusMask = 0xFF;

std::array<struct sigaction, NSIG> previous_actions;
void (*next_exit)(int) = nullptr;

void on_signal(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const struct sigaction& previous = previous_actions[static_cast<std::size_t>(signal)];
  struct sigaction installed {};
  sigaction(signal, nullptr, &installed);
  const bool is_chained_to = installed.sa_sigaction != on_signal;
  // A later handler that chains to this one would have found nothing to call, so the signal is not fatal.
  if (is_chained_to && previous.sa_handler == SIG_DFL) return;

  const bool was_sent = info != nullptr && !is_chained_to && info->si_code <= 0;
  the_recorder.record_signal(signal, was_sent ? info->si_pid : getpid());
  errno = saved_errno;
  if (previous.sa_handler == SIG_DFL) {
    sigaction(signal, &previous, nullptr);
    raise(signal);
    return;
  }
  if ((static_cast<unsigned>(previous.sa_flags) & SA_RESETHAND) != 0) std::signal(signal, SIG_DFL);
  if ((previous.sa_flags & SA_SIGINFO) != 0) {
    previous.sa_sigaction(signal, info, context);
  } else {
    previous.sa_handler(signal);
  }
}

// A program that handles a request to end decides for itself how to; its exit is recorded instead.
void install(int signal, bool chain_to_handler) {
  struct sigaction& previous = previous_actions[static_cast<std::size_t>(signal)];
  sigaction(signal, nullptr, &previous);
  if (previous.sa_handler == SIG_IGN || (previous.sa_handler != SIG_DFL && !chain_to_handler)) return;
  struct sigaction action = previous;
  action.sa_sigaction = on_signal;
  action.sa_flags = (previous.sa_flags & (SA_NODEFER | SA_RESTART)) | SA_SIGINFO | SA_ONSTACK;
  sigaction(signal, &action, nullptr);
}

// Without one, a stack overflow would look like a kill.
void provide_signal_stack() {
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) != 0 || (stack.ss_flags & SS_DISABLE) == 0) return;
  static std::array<std::byte, std::size_t{256} * 1024> memory;
  stack = {.ss_sp = memory.data(), .ss_flags = 0, .ss_size = memory.size()};
  sigaltstack(&stack, nullptr);
}

[[gnu::constructor]] void prepare_process() {
  NativeLocation::prepare();
  next_exit = reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "_exit"));
}

[[noreturn]] void exit_at_once(int status) {
  the_recorder.record_ending(LifeStage::kExit, status & kStatusMask);
  if (next_exit != nullptr) next_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

}  // namespace

void watch_exit_and_fork() {
  static bool is_watching = false;
  if (std::exchange(is_watching, true)) return;
  on_exit(
      [](int status, void*) {
        summarise_memory();
        if (the_recorder.is_recording() && device::is_driver_taken_by_another_tool())
          device::note_unrecorded_activity();
        the_recorder.record_ending(LifeStage::kExit, status & kStatusMask);
      },
      nullptr);
  pthread_atfork(nullptr, nullptr, [] { the_recorder.forget_after_fork(); });
}

void watch_fatal_signals() {
  static bool is_watching = false;
  if (std::exchange(is_watching, true)) return;
  provide_signal_stack();
  for (const int signal : kFaults) install(signal, true);
  for (const int signal : kFatalUnlessHandled) install(signal, false);
}

}  // namespace oddrank

// Python's os._exit and MPI's error handlers leave this way, which would otherwise look like a kill.
extern "C" [[gnu::visibility("default")]] void _exit(int status) { oddrank::exit_at_once(status); }
extern "C" [[gnu::visibility("default")]] void _Exit(int status) noexcept { oddrank::exit_at_once(status); }
