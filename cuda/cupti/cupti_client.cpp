#include "cuda/cupti/cupti_client.h"

#include <unistd.h>

#include <cstdlib>

#include "cuda/cupti/activity.h"
#include "cuda/cupti/callbacks.h"
#include "cuda/cupti/cupti_library.h"
#include "cuda/cupti/sampling.h"
#include "cuda/streams/activity_status.h"
#include "tracer/hooking/hook_pool.h"

namespace oddrank::cupti {
namespace {

enum class State : std::uint8_t { kIdle, kStarting, kSubscribed, kOver };

std::atomic<State> state{State::kIdle};
CUpti_SubscriberHandle subscriber = nullptr;
pid_t subscribed_process = 0;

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
  stop_sampling();
  finish_activity();
  library.unsubscribe(subscriber);
  return true;
}

// Subscribes to CUPTI's callbacks. Returns the reason for a failure, or an empty string.
std::string subscribe() {
  if (std::string failure = load_library(); !failure.empty()) return failure;
  const CUptiResult result = library.subscribe(&subscriber, dispatch, nullptr);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    return "another tool, such as Nsight or a debugger, has CUPTI";
  if (result != CUPTI_SUCCESS)
    return "CUPTI failed with error " + std::to_string(result) + ". Is the driver older than it?";

  start_sampling();
  add_work_callbacks(recording_callbacks);
  add_memory_callbacks(recording_callbacks);
  add_order_callbacks(order_callbacks);
  for (CUpti_CallbackId id = 0; id < recording_callbacks.size(); ++id) {
    if (recording_callbacks[id] != nullptr || order_callbacks[id] != nullptr) {
      library.enable_callback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
  }
  subscribed_process = getpid();
  std::atexit([] { stop(); });
  return "";
}

void start() {
  if (device::is_injected.exchange(true) || !device::is_activity_wanted()) return;
  State expected = State::kIdle;
  const bool is_free = state.compare_exchange_strong(expected, State::kStarting);
  const std::string failure = is_free ? subscribe() : "a profiler in the job has CUPTI";
  state = failure.empty() ? State::kSubscribed : State::kOver;
  if (!failure.empty()) the_recorder.note_when_joined("kernels and device memory were not recorded: " + failure);
}

void yield() {
  if (stop()) {
    the_recorder.note_when_joined(
        "kernels and the driver's memory were not recorded after a profiler in the job, such as torch.profiler, took "
        "CUPTI");
  }
}

struct Claim {
  const char* name;
};

// A profiler claims CUPTI with one of these functions. torch.profiler first sets its clock, which holds for all
// records.
constexpr std::array kClaims{Claim{"cuptiSubscribe"},
                             Claim{"cuptiSubscribe_v2"},
                             Claim{"cuptiActivityRegisterCallbacks"},
                             Claim{"cuptiActivityRegisterTimestampCallback"},
                             Claim{"cuptiActivityEnable"},
                             Claim{"cuptiFinalize"}};

CUptiResult yield_and_call(Binding& binding, const void* /*caller*/, void* first, void* second, void* third,
                           void* fourth) {
  yield();
  auto* function = reinterpret_cast<CUptiResult (*)(void*, void*, void*, void*)>(binding.target());
  return function != nullptr ? function(first, second, third, fourth) : CUPTI_ERROR_NOT_INITIALIZED;
}

}  // namespace

bool wraps(const char* name) { return name[0] == 'c' && index_in(kClaims, name) < kClaims.size(); }

void* hook_for(const Import& import) {
  return HookPool<yield_and_call, 64>::hook_for(index_in(kClaims, import.name), import);
}

}  // namespace oddrank::cupti

// The driver calls this as it starts, because the launcher has named this library in CUDA_INJECTION64_PATH.
extern "C" [[gnu::visibility("default")]] int InitializeInjection() {
  oddrank::cupti::start();
  return 1;
}
