// Starts oddrank's own threads within a traced process.
#pragma once

#include <pthread.h>

#include <csignal>

namespace oddrank {

// Starts a thread that never takes a signal meant for the program.
inline void start_background_thread(const char* name, void* (*run)(void*), void* argument) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  // A fault in the log must reach its handler. Blocked, it would kill the process.
  sigdelset(&all, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, run, argument) == 0) {
    pthread_setname_np(thread, name);
    pthread_detach(thread);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace oddrank
