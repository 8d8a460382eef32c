#include "tracer/device/runtime_hooks.h"

#include <algorithm>
#include <utility>

#include "tracer/device/program_calls.h"
#include "tracer/recorder/imports.h"
#include "tracer/recorder/symbols.h"

namespace oddrank::device {
namespace {

constexpr std::string_view kLibrary = "libcudart.";

struct Function {
  const char* name;
  Action action;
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
};

// None of them takes more than five arguments, and each fits a register.
using Signature = int(void*, void*, void*, void*, void*);

std::array<std::atomic<void*>, kFunctions.size()> originals{};

template <std::size_t kIndex>
int hook(void* first, void* second, void* third, void* fourth, void* fifth) {
  constexpr std::string_view kName = kFunctions[kIndex].name;
  constexpr Action kAction = kFunctions[kIndex].action;
  constexpr int kDeviceToHost = 2;
  auto* original = reinterpret_cast<Signature*>(originals[kIndex].load(std::memory_order_acquire));
  const bool is_other_copy =
      kAction == Action::kCopyToHost && static_cast<int>(reinterpret_cast<std::intptr_t>(fourth)) != kDeviceToHost;
  if (is_other_copy || !is_program_call_followed()) return original(first, second, third, fourth, fifth);

  const HookScope scope;
  void* copy_stream = kName.starts_with("cudaMemcpyAsync") ? fifth : nullptr;
  ProgramCall call;
  call.begin(kAction, {kAction == Action::kCopyToHost ? copy_stream : first, second}, kName.find("_pt") != kName.npos);
  const int result = original(first, second, third, fourth, fifth);
  call.end(result);
  return result;
}

template <std::size_t... kIndices>
constexpr std::array<Signature*, sizeof...(kIndices)> list_hooks(std::index_sequence<kIndices...> /*all*/) {
  return {&hook<kIndices>...};
}

constexpr auto kHooks = list_hooks(std::make_index_sequence<kFunctions.size()>());

std::size_t index_of(std::string_view name) {
  if (!name.starts_with("cuda")) return kFunctions.size();
  return static_cast<std::size_t>(
      std::ranges::find_if(kFunctions, [&](const Function& known) { return known.name == name; }) - kFunctions.begin());
}

void* find_hook(std::string_view name) {
  const std::size_t index = index_of(name);
  return index < kHooks.size() && originals[index].load() != nullptr ? reinterpret_cast<void*>(kHooks[index]) : nullptr;
}

}  // namespace

void hook_runtime() {
  is_order_followed = true;
  // With two copies, an import does not say which it means.
  if (count_loaded(kLibrary) != 1) return;
  for (std::size_t index = 0; index < kFunctions.size(); ++index) {
    if (originals[index].load() == nullptr) originals[index] = find_next_definition(kFunctions[index].name, kLibrary);
  }
  redirect_imports(find_hook);
  are_program_calls_seen = true;
}

void* substitute_runtime_function(std::string_view name, void* function) {
  const std::size_t index = index_of(name);
  if (index == kFunctions.size()) return function;
  void* known = nullptr;
  const bool is_original = originals[index].compare_exchange_strong(known, function) || known == function;
  return is_original ? reinterpret_cast<void*>(kHooks[index]) : function;
}

}  // namespace oddrank::device
