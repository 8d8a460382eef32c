#include "cuda/cupti_client.h"

#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "cuda/activity.h"
#include "cuda/callbacks.h"
#include "cuda/cupti_library.h"
#include "tracer/device/activity_status.h"
#include "tracer/device/program_calls.h"
#include "tracer/recorder/symbols.h"

namespace oddrank::cupti {
namespace {

enum class State : std::uint8_t { kIdle, kStarting, kSubscribed, kOver };

std::atomic<State> state{State::kIdle};
CUpti_SubscriberHandle subscriber = nullptr;
pid_t subscribed_process = 0;
// Set while oddrank itself calls CUPTI, which may call its own exported functions.
thread_local bool is_own_call = false;

Callbacks recording_callbacks{};
Callbacks order_callbacks{};

void dispatch(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= recording_callbacks.size()) return;
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (const Callback callback = recording_callbacks[id]) callback(call);
  if (const Callback callback = order_callbacks[id]) callback(call);
}

bool stop() {
  if (state.exchange(State::kOver) != State::kSubscribed || subscribed_process != getpid()) return false;
  is_own_call = true;
  stop_activity();
  library.unsubscribe(subscriber);
  is_own_call = false;
  return true;
}

// Returns why it could not, or nothing.
std::string subscribe() {
  if (std::string failure = load_library(); !failure.empty()) return failure;
  const CUptiResult result = library.subscribe(&subscriber, dispatch, nullptr);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    return "another tool, such as Nsight or a debugger, has CUPTI";
  if (result != CUPTI_SUCCESS)
    return "CUPTI failed with error " + std::to_string(result) + ". Is the driver older than it?";

  add_work_callbacks(recording_callbacks);
  add_memory_callbacks(recording_callbacks);
  add_order_callbacks(order_callbacks);
  for (CUpti_CallbackId id = 0; id < recording_callbacks.size(); ++id) {
    if (recording_callbacks[id] != nullptr || order_callbacks[id] != nullptr) {
      library.enable_callback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
  }
  if (!start_activity())
    the_recorder.note_when_joined("the durations of kernels were not recorded, because CUPTI refused");
  device::are_program_calls_seen = true;
  subscribed_process = getpid();
  std::atexit([] { stop(); });
  return "";
}

void start() {
  if (device::is_injected.exchange(true) || !device::is_activity_wanted()) return;
  State expected = State::kIdle;
  const bool is_free = state.compare_exchange_strong(expected, State::kStarting);
  is_own_call = true;
  const std::string failure = is_free ? subscribe() : "a profiler in the job has CUPTI";
  is_own_call = false;
  state = failure.empty() ? State::kSubscribed : State::kOver;
  if (!failure.empty()) the_recorder.note_when_joined("kernels and device memory were not recorded: " + failure);
}

void yield() {
  if (!is_own_call && stop()) {
    the_recorder.note_when_joined(
        "kernels and the driver's memory were not recorded after a profiler in the job, such as torch.profiler, took "
        "CUPTI");
  }
}

template <class... Arguments>
CUptiResult yield_and_call(const void* caller, const char* name, Arguments... arguments) {
  yield();
  auto* function = reinterpret_cast<CUptiResult (*)(Arguments...)>(find_definition_for(caller, name, "libcupti"));
  return function != nullptr ? function(arguments...) : CUPTI_ERROR_NOT_INITIALIZED;
}

}  // namespace

void yield_if_claimed_by(std::string_view function) {
  if (function.starts_with("cuptiSubscribe") || function.starts_with("cuptiActivityRegisterCallbacks")) yield();
}

// The hooks have names of their own in C++, since CUPTI's header declares the real ones.
#define YIELDING_HOOK(name)                                                                      \
  [[gnu::visibility("default")]] CUptiResult hook_##name(void*, void*, void*, void*) asm(#name); \
  CUptiResult hook_##name(void* first, void* second, void* third, void* fourth) {                \
    return yield_and_call(__builtin_return_address(0), #name, first, second, third, fourth);     \
  }
YIELDING_HOOK(cuptiSubscribe)
YIELDING_HOOK(cuptiSubscribe_v2)
YIELDING_HOOK(cuptiActivityRegisterCallbacks)
YIELDING_HOOK(cuptiActivityEnable)
YIELDING_HOOK(cuptiFinalize)

}  // namespace oddrank::cupti

// The driver calls this as it starts, because the launcher has named this library in CUDA_INJECTION64_PATH.
extern "C" [[gnu::visibility("default")]] int InitializeInjection() {
  oddrank::cupti::start();
  return 1;
}
