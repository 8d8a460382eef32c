// Holds the recorder's state for each thread.
#pragma once

#include <memory>
#include <vector>

#include "tracer/recorder/echo.h"
#include "tracer/recorder/numbering.h"
#include "tracer/recorder/site_cache.h"

namespace oddrank {

// What the recorder keeps for each thread that has communicated.
struct ThreadState {
  ThreadId id;
  std::vector<std::byte> scratch = std::vector<std::byte>(TailBuilder::kMaxBytes);
  SiteCache sites;
  Echo echo;
  Nanoseconds last_poll_record = 0;
  // The c10d call that the thread is in, if any.
  CallId served_call = 0;
  SiteId served_site = 0;
  bool has_served = false;
  bool has_called_nccl = false;
  // The call that kernels and allocations are put down to.
  CallId cause = 0;
  format::Position position{};
  std::vector<NameId> outer_regions;
  // The CUPTI client's cache, which ends with the thread.
  std::shared_ptr<void> kernel_names;
  // The latest provisional call and the counter before it, so that a refused call can give back its number.
  CallSpec provisional;
  GroupNumbering::Counter before_provisional;
};

// This is a plain pointer, because the main thread still communicates after thread_local destructors have run.
extern __thread ThreadState* thread_state __attribute__((tls_model("initial-exec")));

ThreadState& create_thread_state();

inline ThreadState& this_thread() { return thread_state != nullptr ? *thread_state : create_thread_state(); }

}  // namespace oddrank
