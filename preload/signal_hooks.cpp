// Shows a program its own signal actions, never oddrank's. Libraries install a handler only where they find none, or
// call the one that they find instead of dying.
#include <csignal>

#include "tracer/hooking/symbols.h"
#include "tracer/recorder/fatal_signals.h"

namespace oddrank {
namespace {

using SetHandler = sighandler_t(int, sighandler_t);

constinit NextDefinition<SetHandler> next_signal{"signal"};
constinit NextDefinition<SetHandler> next_iso_signal{"__sysv_signal"};

// The first use may be in a signal handler, where dlsym is not safe.
[[gnu::constructor]] void find_signal_functions() {
  next_signal.get();
  next_iso_signal.get();
  plain_sigaction(SIGBUS, nullptr, nullptr);
}

sighandler_t set_handler(SetHandler* next, int signal, sighandler_t handler) {
  struct sigaction old {};
  old.sa_handler = next(signal, handler);
  if (old.sa_handler == SIG_ERR) return SIG_ERR;
  hide_signal_watch(signal, old);
  renew_signal_watch(signal);
  return old.sa_handler;
}

}  // namespace
}  // namespace oddrank

extern "C" {

[[gnu::visibility("default")]] int sigaction(int number, const struct sigaction* action,
                                             struct sigaction* old) noexcept {
  if (oddrank::plain_sigaction(number, action, old) != 0) return -1;
  if (old != nullptr) oddrank::hide_signal_watch(number, *old);
  if (action != nullptr) oddrank::renew_signal_watch(number);
  return 0;
}

[[gnu::visibility("default")]] sighandler_t signal(int number, sighandler_t handler) noexcept {
  return oddrank::set_handler(oddrank::next_signal.get(), number, handler);
}

// What `signal` means under -std=c11 and the like.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
[[gnu::visibility("default")]] sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept {
  return oddrank::set_handler(oddrank::next_iso_signal.get(), number, handler);
}

}  // extern "C"
