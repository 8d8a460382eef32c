#pragma once

#include <sched.h>

#include <atomic>

namespace oddrank {

// For sections of a few nanoseconds. It costs one atomic exchange where a mutex costs two.
class SpinLock {
 public:
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }

  void lock() {
    while (!try_lock()) sched_yield();
  }

  // For signal handlers, which may have interrupted the holder.
  bool lock_or_give_up() {
    for (int attempt = 0; attempt < kPatience; ++attempt) {
      if (try_lock()) return true;
      sched_yield();
    }
    return false;
  }

  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  static constexpr int kPatience = 2000;
  std::atomic<bool> held_{false};
};

}  // namespace oddrank
