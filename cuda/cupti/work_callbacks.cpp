// Launches and copies, recorded as the host asks for them.
#include "cuda/cupti/callbacks.h"
#include "cuda/cupti/cupti_library.h"
#include "cuda/cupti/kernel_names.h"
#include "cuda/cupti/sampling.h"
#include "tracer/recorder/thread_state.h"

namespace oddrank::cupti {
namespace {

[[gnu::always_inline]] inline void record(const CUpti_CallbackData& call, CUstream stream, format::DeviceWork work) {
  const ThreadState& thread = this_thread();
  work.stream = reinterpret_cast<std::uintptr_t>(stream);
  work.thread = thread.id;
  work.correlation = call.correlationId;
  work.cause = thread.cause;
  work.position = the_recorder.position_of(thread);
  work.device = static_cast<std::int16_t>(device_of(call.context));
  the_recorder.append(format::Lane::kActivity, work);
}

bool is_recorded(const CUpti_CallbackData& call) {
  return is_entry(call) && the_recorder.is_recording() && !is_own_work && admit_work();
}

template <class Shape>
void record_kernel(const CUpti_CallbackData& call, CUfunction function, const Shape& shape) {
  const auto narrow = [](unsigned threads) { return static_cast<std::uint16_t>(threads); };
  record(call, shape.hStream,
         {.grid = {shape.gridDimX, shape.gridDimY, shape.gridDimZ},
          .name = name_of_kernel(function, call.symbolName),
          .block = {narrow(shape.blockDimX), narrow(shape.blockDimY), narrow(shape.blockDimZ)},
          .kind = WorkKind::kKernel});
}

template <class Parameters>
void on_launch(const CUpti_CallbackData& call) {
  if (is_recorded(call)) record_kernel(call, parameters_of<Parameters>(call).f, parameters_of<Parameters>(call));
}

void on_configured_launch(const CUpti_CallbackData& call) {
  const auto& launch = parameters_of<cuLaunchKernelEx_params>(call);
  if (is_recorded(call) && launch.config != nullptr) record_kernel(call, launch.f, *launch.config);
}

void on_graph_launch(const CUpti_CallbackData& call) {
  if (is_recorded(call)) record(call, parameters_of<cuGraphLaunch_params>(call).hStream, {.kind = WorkKind::kGraph});
}

template <class Parameters>
std::uint64_t bytes_of(const Parameters& copy) {
  if constexpr (requires { copy.ByteCount; }) {
    return copy.ByteCount;
  } else if constexpr (requires { copy.pCopy->Depth; }) {
    return copy.pCopy != nullptr ? copy.pCopy->WidthInBytes * copy.pCopy->Height * copy.pCopy->Depth : 0;
  } else {
    return copy.pCopy != nullptr ? copy.pCopy->WidthInBytes * copy.pCopy->Height : 0;
  }
}

template <class Parameters>
void on_copy(const CUpti_CallbackData& call) {
  const auto& copy = parameters_of<Parameters>(call);
  CUstream stream = nullptr;
  if constexpr (requires { copy.hStream; }) stream = copy.hStream;
  if (is_recorded(call)) record(call, stream, {.bytes = bytes_of(copy), .kind = WorkKind::kCopy});
}

}  // namespace

// Rarer forms of copy, and fills, appear only once they have run.
void add_work_callbacks(Callbacks& callbacks) {
  ODDRANK_CALLBACK(cuLaunchKernel) = ODDRANK_CALLBACK(cuLaunchKernel_ptsz) = on_launch<cuLaunchKernel_params>;
  ODDRANK_CALLBACK(cuLaunchCooperativeKernel) = ODDRANK_CALLBACK(cuLaunchCooperativeKernel_ptsz) =
      on_launch<cuLaunchCooperativeKernel_params>;
  ODDRANK_CALLBACK(cuLaunchKernelEx) = ODDRANK_CALLBACK(cuLaunchKernelEx_ptsz) = on_configured_launch;
  ODDRANK_CALLBACK(cuGraphLaunch) = ODDRANK_CALLBACK(cuGraphLaunch_ptsz) = on_graph_launch;

#define COPY(function, per_thread) \
  ODDRANK_CALLBACK(function) = ODDRANK_CALLBACK(function##per_thread) = on_copy<function##_params>
  COPY(cuMemcpy, _ptds);
  COPY(cuMemcpyPeer, _ptds);
  COPY(cuMemcpyHtoD_v2, _ptds);
  COPY(cuMemcpyDtoH_v2, _ptds);
  COPY(cuMemcpyDtoD_v2, _ptds);
  COPY(cuMemcpy2D_v2, _ptds);
  COPY(cuMemcpy2DUnaligned_v2, _ptds);
  COPY(cuMemcpy3D_v2, _ptds);
  COPY(cuMemcpyAsync, _ptsz);
  COPY(cuMemcpyPeerAsync, _ptsz);
  COPY(cuMemcpyHtoDAsync_v2, _ptsz);
  COPY(cuMemcpyDtoHAsync_v2, _ptsz);
  COPY(cuMemcpyDtoDAsync_v2, _ptsz);
  COPY(cuMemcpy2DAsync_v2, _ptsz);
  COPY(cuMemcpy3DAsync_v2, _ptsz);
#undef COPY
}

}  // namespace oddrank::cupti
