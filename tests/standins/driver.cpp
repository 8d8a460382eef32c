// libcuda: devices, contexts, modules, launches and plain memory.
#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/standins/device.h"

namespace standin {
namespace {

constexpr std::size_t kDeviceBytes = std::size_t{16} << 30;

std::atomic<std::uint32_t> last_correlation{0};
thread_local std::uint32_t correlation = 0;
thread_local bool is_in_callback = false;

// The devices of the thread's stack of contexts.
std::vector<int>& contexts() {
  thread_local auto* stack = new std::vector<int>;
  return *stack;
}

void call_back(CUpti_CallbackId id, const CUpti_CallbackData& call) {
  is_in_callback = true;
  if (observer().on_call != nullptr) observer().on_call(id, call);
  is_in_callback = false;
}

struct Memory {
  std::mutex mutex;
  std::map<CUdeviceptr, std::pair<int, std::size_t>> blocks;
  std::map<int, std::size_t> used;
};

Memory& memory() {
  static auto* all = new Memory;
  return *all;
}

CUresult allocate(CUdeviceptr* address, std::size_t bytes) {
  const std::lock_guard guard(memory().mutex);
  if (bytes > kDeviceBytes - memory().used[current_device()]) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = reinterpret_cast<CUdeviceptr>(
      mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  memory().blocks[*address] = {current_device(), bytes};
  memory().used[current_device()] += bytes;
  return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr address) {
  const std::lock_guard guard(memory().mutex);
  const auto block = memory().blocks.extract(address);
  if (!block) return CUDA_ERROR_INVALID_VALUE;
  memory().used[block.mapped().first] -= block.mapped().second;
  return CUDA_SUCCESS;
}

CUresult launch(CUfunction function, std::array<unsigned, 6> shape, CUstream stream, void** arguments) {
  const auto* kernel = reinterpret_cast<const Kernel*>(function);
  const Activity activity{.kernel = kernel, .shape = shape, .device = current_device(), .correlation = correlation};
  enqueue(
      stream, kernel->bind ? kernel->bind(arguments) : [] {}, &activity);
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, std::size_t bytes, CUstream stream, bool waits) {
  const Activity activity{.bytes = bytes, .device = current_device(), .correlation = correlation};
  enqueue(
      stream, [=] { std::memmove(to, from, bytes); }, &activity);
  if (waits) wait_for(stream);
  return CUDA_SUCCESS;
}

}  // namespace

int setting(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atoi(text) : fallback;
}

int device_count() { return setting("STANDIN_DEVICES", 8); }

int& current_device() { return contexts().empty() ? contexts().emplace_back(0) : contexts().back(); }

Kernel& kernel_at(const void* stub) {
  static auto* mutex = new std::mutex;
  static auto* kernels = new std::map<const void*, Kernel>;
  const std::lock_guard guard(*mutex);
  return (*kernels)[stub];
}

std::pair<CUdeviceptr, std::size_t> allocation_at(CUdeviceptr address) {
  const std::lock_guard guard(memory().mutex);
  auto block = memory().blocks.upper_bound(address);
  if (block == memory().blocks.begin() || address > (--block)->first + block->second.second) return {};
  return {block->first, block->second.second};
}

void forbid_in_callback(const char* function) {
  if (!is_in_callback) return;
  std::fprintf(stderr, "%s was called within a CUPTI callback\n", function);
  std::abort();
}

CUcontext context_of(int device) { return reinterpret_cast<CUcontext>(std::intptr_t{device} + 1); }
int device_of(CUcontext context) { return static_cast<int>(reinterpret_cast<std::intptr_t>(context) - 1); }

Observer& observer() {
  static Observer only{};
  return only;
}

CUresult traced(CUpti_CallbackId id, const void* parameters, const std::function<CUresult()>& body,
                const char* symbol) {
  forbid_in_callback("a function of the driver");
  CUresult result = CUDA_SUCCESS;
  std::uint64_t shared = 0;
  CUpti_CallbackData call{CUPTI_API_ENTER,
                          "",
                          parameters,
                          &result,
                          symbol,
                          contexts().empty() ? nullptr : context_of(current_device()),
                          0,
                          &shared,
                          correlation = ++last_correlation};
  call_back(id, call);
  result = body();
  call.callbackSite = CUPTI_API_EXIT;
  call_back(id, call);
  return result;
}

}  // namespace standin

using namespace standin;

CUresult cuInit(unsigned /*flags*/) {
  static std::once_flag once;
  std::call_once(once, [] {
    const char* path = std::getenv("CUDA_INJECTION64_PATH");
    void* tool = path != nullptr ? dlopen(path, RTLD_NOW) : nullptr;
    if (void* initialise = tool != nullptr ? dlsym(tool, "InitializeInjection") : nullptr)
      reinterpret_cast<int (*)()>(initialise)();
  });
  return device_count() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = setting("STANDIN_DRIVER_VERSION", CUDA_VERSION);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = device_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::snprintf(name, static_cast<std::size_t>(length), "stand-in");
  return CUDA_SUCCESS;
}

extern "C" CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  std::memset(uuid, device + 1, sizeof *uuid);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = device == current_device() ? 1 : 0;
  return CUDA_SUCCESS;
}

#undef cuDeviceGetUuid
extern "C" CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

// Those of an H100, as far as anyone asks.
CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice /*dev*/) {
  switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *pi = 9; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *pi = 132; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *pi = 227 << 10; break;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: *pi = 1; break;
    default: *pi = 0;
  }
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** pStr) {
  *pStr = "error of the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev) {
  *pctx = context_of(dev);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*dev*/) { return CUDA_SUCCESS; }

CUresult cuCtxPushCurrent(CUcontext ctx) {
  forbid_in_callback(__func__);
  contexts().push_back(device_of(ctx));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* pctx) {
  *pctx = context_of(contexts().back());
  contexts().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  forbid_in_callback(__func__);
  *pctx = contexts().empty() ? nullptr : context_of(current_device());
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  forbid_in_callback(__func__);
  if (contexts().empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *device = current_device();
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  const std::lock_guard guard(memory().mutex);
  *total = kDeviceBytes;
  *free = kDeviceBytes - memory().used[current_device()];
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* /*image*/) {
  *module = nullptr;
  return CUDA_SUCCESS;
}

// The tests' one kernel spins for as many nanoseconds as its argument says.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  const auto spin = [kernel = std::string(name)](void** arguments) -> Work {
    if (kernel.starts_with("oddrank_")) return bind_fingerprint_kernel(kernel, arguments);
    return [duration = *static_cast<std::uint64_t*>(arguments[0])] {
      std::this_thread::sleep_for(std::chrono::nanoseconds(duration));
    };
  };
  *function = reinterpret_cast<CUfunction>(new Kernel{name, spin});
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ, unsigned blockDimX,
                        unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes, CUstream hStream,
                        void** kernelParams, void** extra) {
  const cuLaunchKernel_params parameters{f,         gridDimX,       gridDimY, gridDimZ,     blockDimX, blockDimY,
                                         blockDimZ, sharedMemBytes, hStream,  kernelParams, extra};
  return traced(
      CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &parameters,
      [&] {
        return launch(f, {gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ}, hStream, kernelParams);
      },
      reinterpret_cast<Kernel*>(f)->name.c_str());
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction f, void** kernelParams, void** extra) {
  const cuLaunchKernelEx_params parameters{config, f, kernelParams, extra};
  const std::array shape{config->gridDimX,  config->gridDimY,  config->gridDimZ,
                         config->blockDimX, config->blockDimY, config->blockDimZ};
  return traced(
      CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, &parameters,
      [&] { return launch(f, shape, config->hStream, kernelParams != nullptr ? kernelParams : extra); },
      reinterpret_cast<Kernel*>(f)->name.c_str());
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, std::size_t ByteCount, CUstream hStream) {
  TRACED(cuMemcpyAsync, dst, src, ByteCount, hStream) {
    return copy(reinterpret_cast<void*>(dst), reinterpret_cast<void*>(src), ByteCount, hStream, false);
  };
}

// Host memory is taken to be pageable: it is staged on the way in, and waited for on the way out.
CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void* srcHost, std::size_t ByteCount, CUstream hStream) {
  TRACED(cuMemcpyHtoDAsync_v2, dstDevice, srcHost, ByteCount, hStream) {
    const Activity activity{.bytes = ByteCount, .device = current_device(), .correlation = correlation};
    enqueue(
        hStream,
        [=, staged = std::string(static_cast<const char*>(srcHost), ByteCount)] {
          staged.copy(reinterpret_cast<char*>(dstDevice), ByteCount);
        },
        &activity);
    return CUDA_SUCCESS;
  };
}

CUresult cuMemcpyDtoHAsync(void* dstHost, CUdeviceptr srcDevice, std::size_t ByteCount, CUstream hStream) {
  TRACED(cuMemcpyDtoHAsync_v2, dstHost, srcDevice, ByteCount, hStream) {
    return copy(dstHost, reinterpret_cast<void*>(srcDevice), ByteCount, hStream, true);
  };
}

CUresult cuMemAlloc(CUdeviceptr* dptr, std::size_t bytesize) {
  TRACED(cuMemAlloc_v2, dptr, bytesize) { return allocate(dptr, bytesize); };
}

CUresult cuMemAllocManaged(CUdeviceptr* dptr, std::size_t bytesize, unsigned flags) {
  TRACED(cuMemAllocManaged, dptr, bytesize, flags) { return allocate(dptr, bytesize); };
}

CUresult cuMemAllocPitch(CUdeviceptr* dptr, std::size_t* pPitch, std::size_t WidthInBytes, std::size_t Height,
                         unsigned ElementSizeBytes) {
  TRACED(cuMemAllocPitch_v2, dptr, pPitch, WidthInBytes, Height, ElementSizeBytes) {
    *pPitch = (WidthInBytes + 511) / 512 * 512;
    return allocate(dptr, *pPitch * Height);
  };
}

CUresult cuMemAllocAsync(CUdeviceptr* dptr, std::size_t bytesize, CUstream hStream) {
  TRACED(cuMemAllocAsync, dptr, bytesize, hStream) { return allocate(dptr, bytesize); };
}

CUresult cuMemFree(CUdeviceptr dptr) {
  TRACED(cuMemFree_v2, dptr) { return release(dptr); };
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream) {
  TRACED(cuMemFreeAsync, dptr, hStream) { return release(dptr); };
}

CUresult cuArrayCreate(CUarray* pHandle, const CUDA_ARRAY_DESCRIPTOR* pAllocateArray) {
  TRACED(cuArrayCreate_v2, pHandle, pAllocateArray) { return allocate(reinterpret_cast<CUdeviceptr*>(pHandle), 1); };
}

CUresult cuArrayDestroy(CUarray hArray) {
  TRACED(cuArrayDestroy, hArray) { return release(reinterpret_cast<CUdeviceptr>(hArray)); };
}
