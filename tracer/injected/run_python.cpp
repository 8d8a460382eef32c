// The library that `oddrank attach --flight-recorder` loads into a rank.
#include <dlfcn.h>
#include <pthread.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

namespace {

template <class Function>
Function* python_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

void* run_script(void* script) {
  auto* take_lock = python_function<int()>("PyGILState_Ensure");
  auto* run = python_function<int(void*, void*)>("PyRun_SimpleStringFlags");
  auto* release_lock = python_function<void(int)>("PyGILState_Release");
  if (take_lock != nullptr && run != nullptr && release_lock != nullptr) {
    const int state = take_lock();
    run(script, nullptr);
    release_lock(state);
  }
  std::free(script);
  return nullptr;
}

}  // namespace

// The script gets a thread of its own, because the caller is borrowed and must not wait for the GIL.
extern "C" [[gnu::visibility("default")]] int oddrank_run_python(const char* script) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run_script, strdup(script));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error != 0 ? error : pthread_detach(thread);
}
