// Streams, events and graphs of programs that link the runtime statically, or use the driver directly.
#include <cstring>

#include "cuda/cupti/callbacks.h"
#include "cuda/cupti/cupti_library.h"
#include "cuda/streams/event_watch.h"
#include "cuda/streams/program_calls.h"

namespace oddrank::cupti {
namespace {

using device::Action;

// The ids of functions that older headers lack.
constexpr CUpti_CallbackId kSynchronizeContext = 800;
constexpr CUpti_CallbackId kBeginCaptureToGraph = 720;
#if CUDA_VERSION >= 13000
static_assert(kSynchronizeContext == CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize_v2 &&
              kBeginCaptureToGraph == CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCaptureToGraph &&
              kBeginCaptureToGraph + 1 == CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCaptureToGraph_ptsz);
#endif

struct OpenCall {
  device::ProgramCall call;
  std::uint32_t correlation;
  bool is_open;
};

thread_local OpenCall open_call{};

// `kWords` of the parameters, from word `kFirst` on, are the handles that Action names.
template <Action kAction, std::size_t kWords, bool kIsPerThread = false, std::size_t kFirst = 0>
void follow(const CUpti_CallbackData& call) {
  if (is_entry(call) && device::is_program_call_followed()) {
    std::array<void*, 2> arguments{};
    if constexpr (kWords != 0) {
      std::memcpy(arguments.data(), static_cast<void* const*>(call.functionParams) + kFirst, kWords * sizeof(void*));
    }
    const device::HookScope scope;
    open_call.call.begin(kAction, arguments, kIsPerThread, device_of(call.context));
    open_call.correlation = call.correlationId;
    open_call.is_open = true;
  } else if (!is_entry(call) && open_call.is_open && open_call.correlation == call.correlationId &&
             !device::is_within_hook) {
    const device::HookScope scope;
    open_call.is_open = false;
    open_call.call.end(result_of(call));
  }
}

}  // namespace

void add_order_callbacks(Callbacks& callbacks) {
#define BOTH(function, per_thread, action, words, first)                    \
  ODDRANK_CALLBACK(function) = follow<Action::action, words, false, first>; \
  ODDRANK_CALLBACK(function##per_thread) = follow<Action::action, words, true, first>
  BOTH(cuStreamSynchronize, _ptsz, kSynchronizeStream, 1, 0);
  BOTH(cuStreamQuery, _ptsz, kQueryStream, 1, 0);
  BOTH(cuMemcpyDtoH_v2, _ptds, kCopyToHost, 0, 0);
  BOTH(cuMemcpyDtoHAsync_v2, _ptsz, kCopyToHost, 1, offsetof(cuMemcpyDtoHAsync_v2_params, hStream) / sizeof(void*));
  BOTH(cuEventRecord, _ptsz, kRecordEvent, 2, 0);
  BOTH(cuEventRecordWithFlags, _ptsz, kRecordEvent, 2, 0);
  BOTH(cuStreamWaitEvent, _ptsz, kWaitForEvent, 2, 0);
  BOTH(cuStreamBeginCapture_v2, _ptsz, kBeginCapture, 1, 0);
  BOTH(cuStreamEndCapture, _ptsz, kEndCapture, 2, 0);
  BOTH(cuGraphInstantiateWithParams, _ptsz, kDeriveGraph, 2, 0);
  BOTH(cuGraphLaunch, _ptsz, kLaunchGraph, 2, 0);
#undef BOTH
  ODDRANK_CALLBACK(cuEventSynchronize) = follow<Action::kSynchronizeEvent, 1>;
  ODDRANK_CALLBACK(cuEventQuery) = follow<Action::kQueryEvent, 1>;
  ODDRANK_CALLBACK(cuCtxSynchronize) = follow<Action::kSynchronizeDevice, 0>;
  callbacks[kSynchronizeContext] = follow<Action::kSynchronizeDevice, 0>;
  callbacks[kBeginCaptureToGraph] = follow<Action::kBeginCapture, 1>;
  callbacks[kBeginCaptureToGraph + 1] = follow<Action::kBeginCapture, 1, true>;
  ODDRANK_CALLBACK(cuDevicePrimaryCtxReset) =
      ODDRANK_CALLBACK(cuDevicePrimaryCtxReset_v2) = [](const CUpti_CallbackData& call) {
        if (is_entry(call)) device::forget_events_on(parameters_of<CUdevice>(call));
      };
  ODDRANK_CALLBACK(cuStreamDestroy_v2) = follow<Action::kDestroyStream, 1>;
  ODDRANK_CALLBACK(cuEventDestroy_v2) = follow<Action::kDestroyEvent, 1>;
  ODDRANK_CALLBACK(cuGraphInstantiate_v2) = ODDRANK_CALLBACK(cuGraphInstantiateWithFlags) =
      ODDRANK_CALLBACK(cuGraphClone) = follow<Action::kDeriveGraph, 2>;
  ODDRANK_CALLBACK(cuGraphExecUpdate) = ODDRANK_CALLBACK(cuGraphExecUpdate_v2) = follow<Action::kUpdateGraph, 2>;
  ODDRANK_CALLBACK(cuGraphDestroy) = ODDRANK_CALLBACK(cuGraphExecDestroy) = follow<Action::kDestroyGraph, 1>;
}

}  // namespace oddrank::cupti
