// NCCL's profiler plugin, version 5 (NCCL 2.28 and later). It says when each call's kernel starts and ends,
// and makes no CUDA call. Earlier versions do not link a kernel to the call that caused it.
#pragma once

#include <atomic>
#include <cstdint>

#include "tracer/log/vocabulary.h"

namespace oddrank::nccl {

// What NCCL knows a call by. 0 for none.
using Ticket = std::uint64_t;

inline std::atomic<int> plugin_users{0};
inline bool is_plugin_loaded() { return plugin_users.load(std::memory_order_relaxed) > 0; }

// Collects what NCCL tells the plugin while this thread is in one call.
struct PluginCall {
  // A call within a group has no id yet.
  explicit PluginCall(CallId call);
  PluginCall(const PluginCall&) = delete;
  PluginCall& operator=(const PluginCall&) = delete;
  ~PluginCall();

  CallId id;
  Ticket ticket = 0;
  bool was_seen = false;
  bool is_captured = false;
};

extern __thread PluginCall* plugin_call __attribute__((tls_model("initial-exec")));

inline PluginCall::PluginCall(CallId call) : id(call) { plugin_call = this; }
inline PluginCall::~PluginCall() { plugin_call = nullptr; }

void name_call(Ticket ticket, CallId call);

// The library in which NCCL would have found a profiler without oddrank, or null.
void* find_displaced_plugin();

}  // namespace oddrank::nccl
