// A lock that is cheap enough for every record, and that signal handlers can use.
#pragma once

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <ctime>

namespace oddrank {

// For sections of a few nanoseconds. It costs one atomic operation where a mutex costs two.
//
// A thread never waits for itself. It finds the lock in its own hands only if a signal handler has interrupted a
// section or jumped out of one, and then nothing would ever release it.
class SpinLock {
 public:
  // Takes the lock. Returns false if this thread held it already.
  [[gnu::always_inline]] bool lock() { return try_lock() || wait(kForEver); }

  // Gives up after about a second, because a signal handler may have interrupted the holder.
  bool lock_or_give_up() { return try_lock() || wait(kAboutASecond); }

  void unlock() { holder_.store(nullptr, std::memory_order_release); }

 private:
  static constexpr long kYields = 200;
  static constexpr long kAboutASecond = kYields + 5000;
  static constexpr long kForEver = -1;

  [[gnu::always_inline]] bool try_lock() {
    const void* nobody = nullptr;
    return holder_.compare_exchange_strong(nobody, __builtin_thread_pointer(), std::memory_order_acquire);
  }

  [[gnu::noinline, gnu::cold]] bool wait(long attempts) {
    if (holder_.load(std::memory_order_relaxed) == __builtin_thread_pointer()) return false;
    for (long attempt = 0; attempt != attempts; ++attempt) {
      attempt < kYields ? void(sched_yield()) : nap();
      if (try_lock()) return true;
    }
    return false;
  }

  // Yielding would never let a holder of lower priority run. The C library's sleep could cancel the thread.
  static void nap() {
    const int saved_errno = errno;
    const timespec length{0, 150'000};
    syscall(SYS_nanosleep, &length, nullptr);
    errno = saved_errno;
  }

  std::atomic<const void*> holder_{nullptr};
};

}  // namespace oddrank
