// Tracks the launch that a non-blocking communicator is still making in the background.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/streams/event_watch.h"

namespace oddrank::nccl {

// The events that go behind a group's launch, one for each of its communicators.
using LateEvents = std::vector<std::shared_ptr<device::LateEvent>>;

inline void settle(const std::shared_ptr<const LateEvents>& events, bool is_launched) {
  for (std::size_t index = 0; events && index < events->size(); ++index) (*events)[index]->settle(is_launched);
}

class PendingLaunch {
 public:
  void set(std::shared_ptr<const LateEvents> events) {
    const std::lock_guard guard(lock_);
    is_set_ = events != nullptr;
    events_ = std::move(events);
  }

  std::shared_ptr<const LateEvents> events() {
    if (!is_set_) return nullptr;
    const std::lock_guard guard(lock_);
    return events_;
  }

  // Stops watching the launch. A program that has not asked whether it was made may have put other work behind it.
  void give_up() {
    if (!is_set_) return;
    settle(events(), false);
    set(nullptr);
  }

 private:
  SpinLock lock_;
  std::atomic<bool> is_set_{false};
  std::shared_ptr<const LateEvents> events_;
};

}  // namespace oddrank::nccl
