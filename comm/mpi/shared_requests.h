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
    if (calls_.size() == kMostCalls) finish_all();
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
    if (copies_ == 0) finish_all();
  }

 private:
  static constexpr std::size_t kMostCalls = 256;

  void finish_all() {
    for (const CallId call : calls_) the_recorder.done(call, Outcome::kCompleted);
    calls_.clear();
  }

  ConcurrencyLock lock_;
  std::size_t copies_ = 0;
  std::vector<CallId> calls_;
};

}  // namespace oddrank::mpi
