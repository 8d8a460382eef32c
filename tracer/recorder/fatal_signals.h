// Records the signal that ends a rank, with a handler that the program never gets to see.
#pragma once

#include <csignal>

namespace oddrank {

// Installs the handler. It may be called again, but all callers must hold the same lock.
void watch_fatal_signals();
bool are_fatal_signals_watched();
// Gives the calling thread a stack for signal handlers. Without one, a stack overflow leaves no record.
void provide_signal_stack();

// The rest is async-signal-safe, and serves the hooks in preload/signal_hooks.cpp.
int plain_sigaction(int signal, const struct sigaction* action, struct sigaction* old);
// Replaces oddrank's handler, in what the kernel has reported, with the action that it stands in front of.
void hide_signal_watch(int signal, struct sigaction& action);
// Puts the handler back in front, after the program has changed the signal's action.
void renew_signal_watch(int signal);

}  // namespace oddrank
