#include "cuda/streams/runtime_hooks.h"

#include <string_view>

#include "cuda/streams/bypasses.h"
#include "cuda/streams/driver.h"
#include "cuda/streams/program_calls.h"
#include "tracer/hooking/hook_pool.h"

namespace oddrank::device {
namespace {

struct Function {
  const char* name;
  Action action;
  bool is_per_thread = std::string_view(name).find("_pt") != std::string_view::npos;
  bool is_async = std::string_view(name).find("Async") != std::string_view::npos;
};

constexpr std::array kFunctions{
    Function{"cudaStreamSynchronize", Action::kSynchronizeStream},
    Function{"cudaStreamSynchronize_ptsz", Action::kSynchronizeStream},
    Function{"cudaEventSynchronize", Action::kSynchronizeEvent},
    Function{"cudaDeviceSynchronize", Action::kSynchronizeDevice},
    Function{"cudaStreamQuery", Action::kQueryStream},
    Function{"cudaStreamQuery_ptsz", Action::kQueryStream},
    Function{"cudaEventQuery", Action::kQueryEvent},
    Function{"cudaMemcpy", Action::kCopyToHost},
    Function{"cudaMemcpy_ptds", Action::kCopyToHost},
    Function{"cudaMemcpyAsync", Action::kCopyToHost},
    Function{"cudaMemcpyAsync_ptsz", Action::kCopyToHost},
    Function{"cudaEventRecord", Action::kRecordEvent},
    Function{"cudaEventRecord_ptsz", Action::kRecordEvent},
    Function{"cudaEventRecordWithFlags", Action::kRecordEvent},
    Function{"cudaEventRecordWithFlags_ptsz", Action::kRecordEvent},
    Function{"cudaStreamWaitEvent", Action::kWaitForEvent},
    Function{"cudaStreamWaitEvent_ptsz", Action::kWaitForEvent},
    Function{"cudaStreamDestroy", Action::kDestroyStream},
    Function{"cudaEventDestroy", Action::kDestroyEvent},
    Function{"cudaStreamBeginCapture", Action::kBeginCapture},
    Function{"cudaStreamBeginCapture_ptsz", Action::kBeginCapture},
    Function{"cudaStreamBeginCaptureToGraph", Action::kBeginCapture},
    Function{"cudaStreamBeginCaptureToGraph_ptsz", Action::kBeginCapture},
    Function{"cudaStreamEndCapture", Action::kEndCapture},
    Function{"cudaStreamEndCapture_ptsz", Action::kEndCapture},
    Function{"cudaGraphInstantiate", Action::kDeriveGraph},
    Function{"cudaGraphInstantiateWithFlags", Action::kDeriveGraph},
    Function{"cudaGraphInstantiateWithParams", Action::kDeriveGraph},
    Function{"cudaGraphInstantiateWithParams_ptsz", Action::kDeriveGraph},
    Function{"cudaGraphClone", Action::kDeriveGraph},
    Function{"cudaGraphExecUpdate", Action::kUpdateGraph},
    Function{"cudaGraphDestroy", Action::kDestroyGraph},
    Function{"cudaGraphExecDestroy", Action::kDestroyGraph},
    Function{"cudaGraphLaunch", Action::kLaunchGraph},
    Function{"cudaGraphLaunch_ptsz", Action::kLaunchGraph},
    Function{"cudaDeviceReset", Action::kResetDevice},
    Function{"cudaIpcGetMemHandle", Action::kShareMemory},
    Function{"nvshmem_malloc", Action::kUseNvshmem},
    Function{"nvshmem_calloc", Action::kUseNvshmem},
    Function{"nvshmem_align", Action::kUseNvshmem},
};

// No hooked function takes more than six arguments, and each argument and the result fits a register.
[[gnu::noinline]] std::intptr_t follow(Binding& binding, const void* caller, void* first, void* second, void* third,
                                       void* fourth, void* fifth, void* sixth) {
  constexpr int kDeviceToHost = 2;
  constexpr int kSymbolNotFound = 500;
  const Function& function = kFunctions[binding.entry];
  auto* original = reinterpret_cast<std::intptr_t (*)(void*, void*, void*, void*, void*, void*)>(binding.target());
  if (original == nullptr) return kSymbolNotFound;
  if (function.action == Action::kShareMemory && !is_in_nccl(caller)) note_bypass(Bypass::kSharedMemory);
  if (function.action == Action::kUseNvshmem) note_bypass(Bypass::kNvshmem);
  const bool is_copy = function.action == Action::kCopyToHost;
  const bool is_other_copy = is_copy && static_cast<int>(reinterpret_cast<std::intptr_t>(fourth)) != kDeviceToHost;
  if (is_other_copy || !is_program_call_followed()) return original(first, second, third, fourth, fifth, sixth);

  const HookScope scope;
  void* copy_stream = function.is_async ? fifth : nullptr;
  ProgramCall call;
  call.begin(function.action, {is_copy ? copy_stream : first, second}, function.is_per_thread, current_device());
  const std::intptr_t result = original(first, second, third, fourth, fifth, sixth);
  call.end(static_cast<int>(result));
  return result;
}

}  // namespace

bool wraps(const char* name) {
  const bool may_be = (name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v');
  return may_be && index_in(kFunctions, name) < kFunctions.size();
}

void* hook_for(const Import& import) {
  const std::size_t entry = index_in(kFunctions, import.name);
  return HookPool<follow, 512>::hook_for(entry, import);
}

}  // namespace oddrank::device
