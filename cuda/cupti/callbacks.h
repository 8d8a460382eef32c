// Declares the CUPTI callbacks on driver functions. The runtime's functions have none, since NCCL bypasses them.
#pragma once

#include <cupti.h>

#include <array>

namespace oddrank::cupti {

// Set while oddrank takes a fingerprint.
inline thread_local bool is_own_work = false;

using Callback = void (*)(const CUpti_CallbackData& call);
// Indexed by callback id. It is longer than any header's list, since the job's CUPTI may be newer than the build's.
using Callbacks = std::array<Callback, 2048>;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ODDRANK_CALLBACK(function) callbacks[CUPTI_DRIVER_TRACE_CBID_##function]

void add_work_callbacks(Callbacks& callbacks);
void add_memory_callbacks(Callbacks& callbacks);
// The order callbacks run beside the work and memory callbacks, some on the same functions.
void add_order_callbacks(Callbacks& callbacks);

// The call's parameters. A function's variant for per-thread streams has the same ones, so one type serves both.
template <class Parameters>
const Parameters& parameters_of(const CUpti_CallbackData& call) {
  return *static_cast<const Parameters*>(call.functionParams);
}

inline bool is_entry(const CUpti_CallbackData& call) { return call.callbackSite == CUPTI_API_ENTER; }
inline CUresult result_of(const CUpti_CallbackData& call) {
  return *static_cast<const CUresult*>(call.functionReturnValue);
}
inline bool has_succeeded(const CUpti_CallbackData& call) { return !is_entry(call) && result_of(call) == CUDA_SUCCESS; }

}  // namespace oddrank::cupti
