#include "tracer/recorder/thread_state.h"

#include <pthread.h>
#include <unistd.h>

#include "tracer/base/system_calls.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank {

__thread ThreadState* thread_state __attribute__((tls_model("initial-exec"))) = nullptr;

ThreadState& create_thread_state() {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, [](void* value) {
      const std::unique_ptr<ThreadState> state(static_cast<ThreadState*>(value));
      the_recorder.record_thread_exit(state->id);
      thread_state = nullptr;
    });
    return created;
  }();
  thread_state = new ThreadState{.id = own_thread_id()};
  pthread_setspecific(key, thread_state);
  return *thread_state;
}

}  // namespace oddrank
