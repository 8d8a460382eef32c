#pragma once

#include <memory>
#include <vector>

#include "tracer/recorder/numbering.h"
#include "tracer/recorder/site_cache.h"

namespace oddrank {

// What the recorder keeps for each thread that has communicated.
struct ThreadState {
  ThreadId id;
  std::vector<std::byte> scratch = std::vector<std::byte>(TailBuilder::kMaxBytes);
  SiteCache sites;
  Nanoseconds last_poll_record = 0;
  // Enough to take back the latest provisional call.
  CallSpec provisional;
  GroupNumbering::Counter before_provisional;
};

// Not thread_local with a destructor: the main thread still communicates after those have run.
extern __thread ThreadState* thread_state __attribute__((tls_model("initial-exec")));

ThreadState& create_thread_state();

inline ThreadState& this_thread() { return thread_state != nullptr ? *thread_state : create_thread_state(); }

}  // namespace oddrank
