// Creates process-wide state on first use, without a lock.
#pragma once

#include <atomic>

namespace oddrank {

// Returns the slot's object, which is created if need be. It is never destroyed, since threads use it during exit. A
// forked child drops it by clearing the slot, since its locks may be held.
template <class T>
T& create_once(std::atomic<T*>& slot) {
  T* existing = slot.load(std::memory_order_acquire);
  if (existing != nullptr) [[likely]] {
    return *existing;
  }
  T* fresh = new T;
  if (slot.compare_exchange_strong(existing, fresh)) return *fresh;
  delete fresh;
  return *existing;
}

}  // namespace oddrank
