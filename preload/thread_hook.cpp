// Gives each new thread of a rank a stack for signal handlers, so that an overflow of its own stack is recorded.
#include <pthread.h>

#include <cerrno>
#include <cstdlib>

#include "tracer/hooking/symbols.h"
#include "tracer/recorder/fatal_signals.h"

namespace oddrank {
namespace {

using ThreadRoutine = void* (*)(void*);

struct ThreadStart {
  ThreadRoutine routine;
  void* argument;
};

// It ends in a tail call, so the thread's stack has no frame of oddrank's.
void* begin_thread(void* data) {
  const ThreadRoutine routine = static_cast<ThreadStart*>(data)->routine;
  void* argument = static_cast<ThreadStart*>(data)->argument;
  std::free(data);
  provide_signal_stack();
  errno = 0;
  return routine(argument);
}

}  // namespace
}  // namespace oddrank

extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                                                             oddrank::ThreadRoutine routine, void* argument) noexcept {
  using namespace oddrank;
  static constinit NextDefinition<int(pthread_t*, const pthread_attr_t*, ThreadRoutine, void*)> next{"pthread_create"};
  auto* start = static_cast<ThreadStart*>(are_fatal_signals_watched() ? std::malloc(sizeof(ThreadStart)) : nullptr);
  if (start == nullptr) return next.get()(thread, attributes, routine, argument);
  *start = {routine, argument};
  const int error = next.get()(thread, attributes, begin_thread, start);
  if (error != 0) std::free(start);
  return error;
}
