// Takes fingerprints in stream order. The device writes each result into the host's memory, and a thread of
// oddrank's picks it up there, so nothing ever waits for the device.
#include <unistd.h>

#include <sys/mman.h>
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "cuda/cupti/callbacks.h"
#include "cuda/fingerprint/kernel_compiler.h"
#include "cuda/streams/driver.h"
#include "cuda/streams/stream_order.h"
#include "tracer/hooking/symbols.h"
#include "tracer/recorder/background_thread.h"
#include "tracer/recorder/create_once.h"
#include "tracer/recorder/process_hooks.h"
#include "tracer/recorder/process_recorder.h"
#include "tracer/values/fingerprint.h"

namespace oddrank::cupti {
namespace {

using values::Sums;
using values::U64;

// There are several times as many slots as a device's queue holds launches.
constexpr std::size_t kSlots = 8192;
constexpr unsigned kThreadsPerBlock = 256;
constexpr U64 kMaxBlocks = 1024;
constexpr U64 kElementsPerThread = 8;
constexpr useconds_t kCollectionIntervalUs = 20'000;

// This layout must match the one in fingerprint_kernel.cu.
struct Delivery {
  Sums sums;
  U64 ticket;
};

#define ODDRANK_STRING(name) #name
#define ODDRANK_VERSIONED(name) ODDRANK_STRING(name)
// The header says which version of a function its name stands for.
#define DRIVER(name, ...)                                                                               \
  [&] {                                                                                                 \
    static const auto function =                                                                        \
        reinterpret_cast<decltype(&(name))>(find_next_definition(ODDRANK_VERSIONED(name), "libcuda.")); \
    return function != nullptr && function(__VA_ARGS__) == CUDA_SUCCESS;                                \
  }()

class DeviceFingerprints {
 public:
  bool launch(values::TensorView view, int device, CUstream stream, U64 ticket) {
    const std::lock_guard guard(mutex_);
    const auto [entry, is_new] = devices_.try_emplace(device);
    Device& own = entry->second;
    if (is_new && !DRIVER(cuDevicePrimaryCtxRetain, &own.context, device)) give_up("the driver refused");
    if (own.context == nullptr || !DRIVER(cuCtxPushCurrent, own.context)) return false;
    if (is_new) prepare(own, device);
    const bool is_launched = own.deliveries != nullptr && launch(own, view, stream, ticket);
    CUcontext popped = nullptr;
    DRIVER(cuCtxPopCurrent, &popped);
    return is_launched;
  }

  void collect() {
    const std::lock_guard guard(mutex_);
    for (auto& [number, device] : devices_) collect(device);
  }

  // The caller may have interrupted the thread that holds the lock.
  void collect_unless_busy() {
    const std::unique_lock guard(mutex_, std::try_to_lock);
    if (!guard) return;
    for (auto& [number, device] : devices_) collect(device);
  }

 private:
  struct Pending {
    std::size_t slot;
    U64 ticket;
    U64 bytes;
  };

  struct Device {
    CUcontext context = nullptr;
    CUfunction sum = nullptr;
    CUfunction deliver = nullptr;
    CUdeviceptr totals = 0;
    Delivery* deliveries = nullptr;
    CUdeviceptr deliveries_on_device = 0;
    std::vector<std::size_t> free_slots;
    std::size_t cleared_slots = 0;
    std::vector<Pending> pending;
  };

  static void give_up(const std::string& reason) {
    the_recorder.note_when_joined("the values of tensors on devices were not recorded: " + reason);
  }

  void prepare(Device& own, int device);

  static bool launch(Device& own, values::TensorView& view, CUstream stream, U64 ticket) {
    if (own.free_slots.empty()) collect(own);
    if (own.free_slots.empty()) {
      the_recorder.note(NoteKind::kRemark,
                        "the values of some tensors were not recorded, because a device was far behind");
      return false;
    }
    const std::size_t slot = own.free_slots.back();
    own.free_slots.pop_back();
    CUdeviceptr total = own.totals + slot * sizeof(Sums);
    CUdeviceptr delivery = own.deliveries_on_device + slot * sizeof(Delivery);
    std::array<void*, 2> to_sum{&view, &total};
    std::array<void*, 3> to_deliver{&total, &delivery, &ticket};
    const auto blocks =
        static_cast<unsigned>(std::min(kMaxBlocks, view.count() / (kThreadsPerBlock * kElementsPerThread) + 1));
    // Slots are handed out in order at first, and each is cleared on the stream that first uses it.
    if (slot >= own.cleared_slots && !DRIVER(cuMemsetD8Async, total, 0, sizeof(Sums), stream)) return false;
    own.cleared_slots = std::max(own.cleared_slots, slot + 1);
    if (!DRIVER(cuLaunchKernel, own.sum, blocks, 1, 1, kThreadsPerBlock, 1, 1, 0, stream, to_sum.data(), nullptr) ||
        !DRIVER(cuLaunchKernel, own.deliver, 1, 1, 1, 1, 1, 1, 0, stream, to_deliver.data(), nullptr)) {
      return false;
    }
    own.pending.push_back({slot, ticket, view.count() * values::bytes_of(view.element)});
    return true;
  }

  static void collect(Device& own) {
    std::erase_if(own.pending, [&](const Pending& pending) {
      const Delivery& delivery = own.deliveries[pending.slot];
      if (__atomic_load_n(&delivery.ticket, __ATOMIC_ACQUIRE) != pending.ticket) return false;
      const Sums& sums = delivery.sums;
      the_recorder.fingerprint(
          {pending.ticket, values::finish_hash(sums.hash, pending.bytes), sums.norm, sums.nans, sums.infinities});
      own.free_slots.push_back(pending.slot);
      return true;
    });
  }

  std::mutex mutex_;
  std::map<int, Device> devices_;
  std::once_flag has_collector_;
};

DeviceFingerprints& device_fingerprints() {
  static constinit std::atomic<DeviceFingerprints*> instance{nullptr};
  return create_once(instance);
}

void start_collecting() {
  static const pid_t owner = getpid();
  std::atexit([] {
    if (getpid() == owner) device_fingerprints().collect();
  });
  call_before_immediate_exit([] {
    if (getpid() == owner) device_fingerprints().collect_unless_busy();
  });
  const auto run = [](void*) -> void* {
    for (;; usleep(kCollectionIntervalUs)) device_fingerprints().collect();
  };
  start_background_thread("oddrank-values", run, nullptr);
}

void DeviceFingerprints::prepare(Device& own, int device) {
  int major = 0;
  int minor = 0;
  DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  const CompiledKernels kernels = compile_fingerprint_kernels(10 * major + minor);
  if (kernels.image.empty()) return give_up(kernels.failure);

  // The memory is the process's own, so it is still there to be read after the driver has shut down.
  constexpr std::size_t kBytes = kSlots * sizeof(Delivery);
  void* host = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CUmodule module = nullptr;
  const bool is_ready = host != MAP_FAILED && DRIVER(cuModuleLoadData, &module, kernels.image.data()) &&
                        DRIVER(cuModuleGetFunction, &own.sum, module, "oddrank_sum") &&
                        DRIVER(cuModuleGetFunction, &own.deliver, module, "oddrank_deliver") &&
                        DRIVER(cuMemHostRegister, host, kBytes, CU_MEMHOSTREGISTER_DEVICEMAP) &&
                        DRIVER(cuMemHostGetDevicePointer, &own.deliveries_on_device, host, 0) &&
                        DRIVER(cuMemAlloc, &own.totals, kSlots * sizeof(Sums));
  if (!is_ready) return give_up("the driver refused oddrank's kernel");
  own.deliveries = static_cast<Delivery*>(host);
  for (std::size_t slot = kSlots; slot-- > 0;) own.free_slots.push_back(slot);
  std::call_once(has_collector_, start_collecting);
}

#undef DRIVER

}  // namespace
}  // namespace oddrank::cupti

bool oddrank_fingerprint_on_device(const oddrank::values::TensorView* view, int device, void* stream,
                                   oddrank::values::U64 ticket) {
  using namespace oddrank;
  const device::HookScope scope;
  if (device::is_capturing(stream)) return false;
  cupti::is_own_work = true;
  const bool is_launched =
      cupti::device_fingerprints().launch(values::simplified(*view), device, static_cast<CUstream>(stream), ticket);
  cupti::is_own_work = false;
  return is_launched;
}
