// Follows the operations that completed at once, which all get the same request handle.
#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "comm/mpi/handle_map.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank::mpi {

// A wait on one copy of the handle does not say which operation it means. But a program that gives up its last copy has
// waited for them all.
class SharedRequests {
 public:
  // `call` is 0 for an operation that is not recorded, such as one with MPI_PROC_NULL.
  void add(CallId call) {
    const std::lock_guard guard(lock_);
    ++copies_;
    // If a copy has been lost, it is most likely the first.
    if (calls_.size() == kMostCalls) finish_after(1);
    if (call != 0) calls_.push_back(call);
  }

  // Appends the calls that a wait on that many copies surely includes.
  void list_awaited(std::size_t copies, std::vector<CallId>& calls) {
    const std::lock_guard guard(lock_);
    if (copies >= copies_) calls.insert(calls.end(), calls_.begin(), calls_.end());
  }

  void release(std::size_t copies) {
    const std::lock_guard guard(lock_);
    copies_ -= std::min(copies, copies_);
    if (copies_ == 0) finish_after(0);
  }

  // Leaves only as many calls open as the program still has copies.
  void finalize() {
    const std::lock_guard guard(lock_);
    finish_after(copies_);
  }

 private:
  static constexpr std::size_t kMostCalls = 256;

  void finish_after(std::size_t kept) {
    for (std::size_t index = kept; index < calls_.size(); ++index)
      the_recorder.done(calls_[index], Outcome::kCompleted);
    calls_.resize(std::min(kept, calls_.size()));
  }

  ConcurrencyLock lock_;
  std::size_t copies_ = 0;
  std::vector<CallId> calls_;
};

}  // namespace oddrank::mpi
