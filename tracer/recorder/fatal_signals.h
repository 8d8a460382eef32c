// Records the signal that ends a rank, with a handler that the program never gets to see.
#pragma once

#include <csignal>

namespace oddrank {

// May be called again, under one lock.
void watch_fatal_signals();

// The rest is async-signal-safe, and serves the hooks in preload/signal_hooks.cpp.
int plain_sigaction(int signal, const struct sigaction* action, struct sigaction* old);
// Replaces oddrank's handler, in what the kernel has reported, with the action that it stands in front of.
void hide_signal_watch(int signal, struct sigaction& action);
// After the program has changed the signal's action.
void renew_signal_watch(int signal);

}  // namespace oddrank
