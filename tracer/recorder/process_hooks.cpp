#include "tracer/recorder/process_hooks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <utility>

#include "tracer/recorder/memory_ledger.h"
#include "tracer/recorder/native_stack.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank {
namespace {

constexpr int kStatusMask = 0xFF;

void (*next_exit)(int) = nullptr;
void (*last_words)() = nullptr;
std::atomic<void (*)()> hasty_last_words{nullptr};

[[gnu::constructor]] void prepare_process() {
  NativeLocation::prepare();
  next_exit = reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "_exit"));
}

[[noreturn]] void exit_at_once(int status) {
  if (const auto callback = hasty_last_words.load()) callback();
  the_recorder.record_ending(LifeStage::kExit, status & kStatusMask);
  if (next_exit != nullptr) next_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

}  // namespace

void call_before_exit_is_recorded(void (*callback)()) { last_words = callback; }

void call_before_immediate_exit(void (*callback)()) { hasty_last_words = callback; }

void watch_exit_and_fork() {
  static bool is_watching = false;
  if (std::exchange(is_watching, true)) return;
  on_exit(
      [](int status, void*) {
        summarise_memory();
        if (the_recorder.is_recording() && last_words != nullptr) last_words();
        the_recorder.record_ending(LifeStage::kExit, status & kStatusMask);
      },
      nullptr);
  pthread_atfork(nullptr, nullptr, [] { the_recorder.forget_after_fork(); });
}

}  // namespace oddrank

// Python's os._exit and MPI's error handlers leave this way, which would otherwise look like a kill.
extern "C" [[gnu::visibility("default")]] void _exit(int status) { oddrank::exit_at_once(status); }
extern "C" [[gnu::visibility("default")]] void _Exit(int status) noexcept { oddrank::exit_at_once(status); }
