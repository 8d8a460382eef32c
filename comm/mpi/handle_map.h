// Maps MPI's handles to what the wrappers know about them.
#pragma once

#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "comm/mpi/abi.h"
#include "tracer/base/address_map.h"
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

// An AddressMap for MPI's handles, which is locked if the program calls MPI from several threads.
template <class Value>
class HandleMap {
 public:
  // Value{} if the handle is unknown.
  Value find(Word handle) {
    const std::lock_guard guard(lock_);
    return values_.find(handle);
  }

  // Returns what the handle stood for before.
  Value exchange(Word handle, const Value& value) {
    const std::lock_guard guard(lock_);
    return values_.exchange(handle, value);
  }

  Value take(Word handle) {
    return take_if(handle, [](const Value&) { return true; });
  }

  template <class Predicate>
  Value take_if(Word handle, Predicate is_wanted) {
    const std::lock_guard guard(lock_);
    return values_.take_if(handle, is_wanted);
  }

 private:
  ConcurrencyLock lock_;
  AddressMap<Value> values_;
};

}  // namespace oddrank::mpi
