// libcudart: as much of the runtime as the tests' programs, nccl-tests and PyTorch use. Like the real one, it
// works through the driver.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <tuple>
#include <utility>

#include "tests/standins/device.h"

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                              const CUgraphNode**, std::size_t*);

namespace {

using namespace standin;

thread_local cudaError_t last_error = cudaSuccess;

struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes;
  cudaStream_t stream;
};
thread_local Configuration configuration;

std::map<const void*, Kernel>& kernels() {
  static auto* registered = new std::map<const void*, Kernel>;
  return *registered;
}

// The codes that occur here are the same in both interfaces.
cudaError_t from(CUresult result) {
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) last_error = static_cast<cudaError_t>(result);
  return static_cast<cudaError_t>(result);
}

template <class T>
cudaError_t give(T* result, T value) {
  *result = value;
  return from(cuInit(0));
}

CUdeviceptr* as_address(void** pointer) {
  cuInit(0);
  return reinterpret_cast<CUdeviceptr*>(pointer);
}

CUdeviceptr as_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc's output calls these.
extern "C" {
void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
void __cudaUnregisterFatBinary(void** /*handle*/) {}
void __cudaRegisterVar() {}
char __cudaInitModule(void** /*handle*/) { return 1; }
void __cudaRegisterFunction(void** /*handle*/, const char* stub, char* /*device_stub*/, const char* name) {
  kernels()[stub] = {name};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes, cudaStream_t stream) {
  configuration = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes, cudaStream_t* stream) {
  std::tie(*grid, *block, *shared_bytes, *stream) =
      std::tie(configuration.grid, configuration.block, configuration.shared_bytes, configuration.stream);
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) { return give(kernel, stub); }

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, std::size_t shared_bytes,
                               cudaStream_t stream) {
  return from(cuLaunchKernel(reinterpret_cast<CUfunction>(&kernels()[kernel]), grid.x, grid.y, grid.z, block.x, block.y,
                             block.z, static_cast<unsigned>(shared_bytes), stream, arguments, nullptr));
}
}

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args, size_t sharedMem,
                             cudaStream_t stream) {
  return __cudaLaunchKernel(func, gridDim, blockDim, args, sharedMem, stream);
}
// NOLINTEND(bugprone-reserved-identifier)

extern "C" cudaError_t cudaProfilerStart() { return cudaSuccess; }
extern "C" cudaError_t cudaProfilerStop() { return cudaSuccess; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "error of the stand-in";
}
cudaError_t cudaDriverGetVersion(int* driverVersion) { return give(driverVersion, CUDA_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* runtimeVersion) { return give(runtimeVersion, CUDA_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, device_count()); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device()); }
cudaError_t cudaSetDevice(int device) {
  return device >= 0 && device < device_count() ? give(&current_device(), device) : from(CUDA_ERROR_INVALID_DEVICE);
}
cudaError_t cudaDeviceSynchronize() { return from(cuCtxSynchronize()); }
cudaError_t cudaDeviceReset() { return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attr*/, int /*device*/) { return give(value, 0); }

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  return give(greatestPriority, -3);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  *prop = {};
  cuDeviceGetName(prop->name, sizeof prop->name, device);
  cuMemGetInfo(&prop->totalConstMem, &prop->totalGlobalMem);
  prop->major = 9;
  prop->warpSize = 32;
  prop->multiProcessorCount = 4;
  prop->maxThreadsPerBlock = prop->maxThreadsPerMultiProcessor = 1024;
  prop->maxGridSize[0] = prop->maxGridSize[1] = prop->maxGridSize[2] = 65535;
  return give(&prop->pciBusID, device);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return from(cuMemGetInfo(free, total)); }
cudaError_t cudaMalloc(void** devPtr, size_t size) { return from(cuMemAlloc(as_address(devPtr), size)); }
cudaError_t cudaMallocManaged(void** devPtr, size_t size, unsigned flags) {
  return from(cuMemAllocManaged(as_address(devPtr), size, flags));
}
cudaError_t cudaMallocAsync(void** devPtr, size_t size, cudaStream_t hStream) {
  return from(cuMemAllocAsync(as_address(devPtr), size, hStream));
}
cudaError_t cudaMallocPitch(void** devPtr, size_t* pitch, size_t width, size_t height) {
  return from(cuMemAllocPitch(as_address(devPtr), pitch, width, height, 4));
}
cudaError_t cudaFree(void* devPtr) { return from(devPtr != nullptr ? cuMemFree(as_address(devPtr)) : cuInit(0)); }
cudaError_t cudaFreeAsync(void* devPtr, cudaStream_t hStream) {
  return from(cuMemFreeAsync(as_address(devPtr), hStream));
}
cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) { return give(pHost, std::calloc(size, 1)); }

cudaError_t cudaFreeHost(void* ptr) {
  std::free(ptr);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  enqueue(stream, [=] { std::memset(devPtr, value, count); });
  return cudaSuccess;
}

cudaError_t cudaMemset(void* devPtr, int value, size_t count) { return cudaMemsetAsync(devPtr, value, count, nullptr); }

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind == cudaMemcpyDeviceToHost) return from(cuMemcpyDtoHAsync(dst, as_address(src), count, stream));
  if (kind == cudaMemcpyHostToDevice) return from(cuMemcpyHtoDAsync(as_address(dst), src, count, stream));
  return from(cuMemcpyAsync(as_address(dst), as_address(src), count, stream));
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(dst, src, count, kind, nullptr);
}

cudaError_t cudaStreamCreate(cudaStream_t* pStream) { return from(cuStreamCreate(pStream, 0)); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  return from(cuStreamCreate(pStream, flags));
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int /*priority*/) {
  return from(cuStreamCreate(pStream, flags));
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return from(cuStreamDestroy(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return from(cuStreamSynchronize(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return from(cuStreamQuery(stream)); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return from(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return from(cuEventCreate(event, 0)); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) { return from(cuEventCreate(event, flags)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return from(cuEventDestroy(event)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return from(cuEventRecord(event, stream)); }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return from(cuEventRecord(event, stream));
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return from(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return from(cuEventSynchronize(event)); }
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return from(cuEventElapsedTime(ms, start, end));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return from(cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode*>(mode)));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return from(cuStreamBeginCapture(stream, static_cast<CUstreamCaptureMode>(mode)));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  return from(cuStreamEndCapture(stream, pGraph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* pCaptureStatus) {
  return from(cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus*>(pCaptureStatus)));
}

#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* /*graph*/, const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* /*count*/) {
  return from(cuStreamGetCaptureInfo_v2(stream, reinterpret_cast<CUstreamCaptureStatus*>(status),
                                        reinterpret_cast<cuuint64_t*>(id), nullptr, nullptr, nullptr));
}
#endif

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph, unsigned long long /*flags*/) {
  return from(cuGraphInstantiateWithFlags(pGraphExec, graph, 0));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return from(cuGraphLaunch(graphExec, stream));
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return from(cuGraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) { return from(cuGraphExecDestroy(graphExec)); }
