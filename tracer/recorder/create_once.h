#pragma once

#include <atomic>

namespace oddrank {

// For state that is never destroyed, since threads use it during exit, and that a forked child drops by
// clearing the pointer, since its locks may be held.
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
