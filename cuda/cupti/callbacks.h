// The driver functions that oddrank is told of. NCCL bypasses the runtime, so that is not listened to.
#pragma once

#include <cupti.h>

#include <array>

namespace oddrank::cupti {

// Set while oddrank takes a fingerprint.
inline thread_local bool is_own_work = false;

using Callback = void (*)(const CUpti_CallbackData& call);
// Longer than any header's list, since the job's CUPTI may be newer than the build's.
using Callbacks = std::array<Callback, 2048>;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ODDRANK_CALLBACK(function) callbacks[CUPTI_DRIVER_TRACE_CBID_##function]

void add_work_callbacks(Callbacks& callbacks);
void add_memory_callbacks(Callbacks& callbacks);
// These run beside the others, some on the same functions.
void add_order_callbacks(Callbacks& callbacks);

// A function's form for per-thread streams has the same parameters.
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
