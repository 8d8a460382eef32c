// libnvidia-ml: what NCCL asks of it once nccl/topology.xml has described the machine. A handle is an index plus one.
#include <cstdint>
#include <cstdio>

#include "tests/standins/device.h"

namespace {

enum Result : int { kSuccess = 0, kNotSupported = 3, kNotFound = 6 };
using Handle = std::intptr_t;

template <class T>
Result give(T* result, T value) {
  *result = value;
  return kSuccess;
}

}  // namespace

extern "C" {

Result nvmlInit() { return kSuccess; }
Result nvmlInit_v2() { return kSuccess; }
Result nvmlShutdown() { return kSuccess; }
const char* nvmlErrorString(Result /*result*/) { return "error of the stand-in"; }

Result nvmlDeviceGetCount_v2(int* count) { return give(count, standin::device_count()); }
Result nvmlDeviceGetHandleByIndex(int index, Handle* handle) { return give(handle, Handle{index} + 1); }
Result nvmlDeviceGetIndex(Handle handle, int* index) { return give(index, static_cast<int>(handle) - 1); }

Result nvmlDeviceGetHandleByPciBusId(const char* id, Handle* handle) {
  unsigned bus = 0;
  const int index = std::sscanf(id, "%*x:%x", &bus) == 1 ? static_cast<int>(bus) - standin::kFirstBus : -1;
  return index >= 0 && index < standin::device_count() ? nvmlDeviceGetHandleByIndex(index, handle) : kNotFound;
}

Result nvmlDeviceGetCudaComputeCapability(Handle /*device*/, int* major, int* minor) {
  *major = 9;
  return give(minor, 0);
}

Result nvmlDeviceGetP2PStatus(Handle /*one*/, Handle /*other*/, int /*capability*/, int* status) {
  return give(status, 0);
}

Result nvmlDeviceGetFieldValues() { return kNotSupported; }
Result nvmlDeviceGetGpuFabricInfoV() { return kNotSupported; }
Result nvmlDeviceGetPlatformInfo() { return kNotSupported; }
}
