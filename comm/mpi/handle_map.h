#pragma once

#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "comm/mpi/abi.h"
#include "tracer/base/spin_lock.h"

namespace oddrank::mpi {

// Set once, by MPI_Init_thread. Below MPI_THREAD_MULTIPLE the program itself keeps calls apart.
inline bool are_calls_concurrent = false;

class ConcurrencyLock {
 public:
  void lock() {
    if (are_calls_concurrent) lock_.lock();
  }
  void unlock() {
    if (are_calls_concurrent) lock_.unlock();
  }

 private:
  SpinLock lock_;
};

// From handles to small values. Open addressing, because requests come and go with every message.
template <class Value>
class HandleMap {
 public:
  // Value{} if the handle is unknown.
  Value find(Word handle) {
    const std::lock_guard guard(lock_);
    return slots_[index_of(handle)].value;
  }

  // Returns what the handle stood for before.
  Value exchange(Word handle, const Value& value) {
    if (handle == 0) return {};
    const std::lock_guard guard(lock_);
    if (2 * used_ >= slots_.size()) grow();
    Slot& slot = slots_[index_of(handle)];
    if (slot.handle == 0) ++used_;
    slot.handle = handle;
    return std::exchange(slot.value, value);
  }

  Value take(Word handle) {
    return take_if(handle, [](const Value&) { return true; });
  }

  template <class Predicate>
  Value take_if(Word handle, Predicate is_wanted) {
    const std::lock_guard guard(lock_);
    std::size_t hole = index_of(handle);
    if (slots_[hole].handle == 0 || !is_wanted(slots_[hole].value)) return {};
    Value value = std::exchange(slots_[hole], {}).value;
    --used_;
    // Entries that had probed past the hole are placed again.
    for (hole = next(hole); slots_[hole].handle != 0; hole = next(hole)) {
      Slot moved = std::exchange(slots_[hole], {});
      slots_[index_of(moved.handle)] = std::move(moved);
    }
    return value;
  }

 private:
  struct Slot {
    Word handle = 0;
    Value value{};
  };

  [[nodiscard]] std::size_t next(std::size_t index) const { return (index + 1) & (slots_.size() - 1); }

  [[nodiscard]] std::size_t index_of(Word handle) const {
    std::size_t index = (handle * 0x9E3779B97F4A7C15ULL >> 32) & (slots_.size() - 1);
    while (slots_[index].handle != handle && slots_[index].handle != 0) index = next(index);
    return index;
  }

  void grow() {
    for (Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.handle != 0) slots_[index_of(slot.handle)] = std::move(slot);
    }
  }

  ConcurrencyLock lock_;
  std::vector<Slot> slots_ = std::vector<Slot>(64);
  std::size_t used_ = 0;
};

}  // namespace oddrank::mpi
