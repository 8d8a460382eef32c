// libcudart: as much of the runtime as the tests' programs, NCCL and PyTorch use. Like the real one, it
// works through the driver.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <string>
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

// It is never destroyed, since PyTorch frees pinned memory as the process exits.
struct Pinned {
  std::mutex mutex;
  std::set<const void*> blocks;
}& pinned = *new Pinned;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc's output calls these.
extern "C" {
void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
void __cudaUnregisterFatBinary(void** /*handle*/) {}
void __cudaRegisterVar() {}
char __cudaInitModule(void** /*handle*/) { return 1; }
void __cudaRegisterFunction(void** /*handle*/, const char* stub, char* /*device_stub*/, const char* name) {
  kernel_at(stub) = {name};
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
  return from(cuLaunchKernel(reinterpret_cast<CUfunction>(&kernel_at(kernel)), grid.x, grid.y, grid.z, block.x, block.y,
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
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  return from(cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(attr), device));
}
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
cudaError_t cudaDeviceSetLimit(cudaLimit /*limit*/, size_t /*value*/) { return cudaSuccess; }
cudaError_t cudaDeviceCanAccessPeer(int* canAccessPeer, int /*device*/, int /*peerDevice*/) {
  return give(canAccessPeer, 1);
}
cudaError_t cudaDeviceEnablePeerAccess(int /*peerDevice*/, unsigned /*flags*/) { return cudaSuccess; }

// As nccl/topology.xml has them.
cudaError_t cudaDeviceGetPCIBusId(char* pciBusId, int len, int device) {
  std::snprintf(pciBusId, static_cast<std::size_t>(len), "0000:%02X:00.0", kFirstBus + device);
  return cudaSuccess;
}

// Whatever the driver lacks says "not supported".
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** funcPtr, unsigned /*cudaVersion*/,
                                             unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* status) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  *funcPtr = dlsym(driver, (symbol + std::string("_v2")).c_str());
  if (*funcPtr == nullptr) *funcPtr = dlsym(driver, symbol);
  if (*funcPtr == nullptr) *funcPtr = reinterpret_cast<void*>(+[] { return CUDA_ERROR_NOT_SUPPORTED; });
  if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  return from(cuInit(0));
}

extern "C" cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** funcPtr, unsigned long long flags,
                                               cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(symbol, funcPtr, CUDA_VERSION, flags, status);
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* functionPtr, const void* symbolPtr) {
  return give(functionPtr, reinterpret_cast<cudaFunction_t>(&kernel_at(symbolPtr)));
}
cudaError_t cudaFuncSetAttribute(const void* /*func*/, cudaFuncAttribute /*attr*/, int /*value*/) {
  return cudaSuccess;
}

// The caller may have been built with a shorter structure.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* /*func*/) {
  std::memset(attr, 0, offsetof(cudaFuncAttributes, cacheModeCA));
  return give(&attr->maxThreadsPerBlock, 640);
}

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
cudaError_t cudaMemPoolCreate(cudaMemPool_t* memPool, const cudaMemPoolProps* /*poolProps*/) {
  return give(memPool, cudaMemPool_t{});
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*memPool*/, cudaMemPoolAttr /*attr*/, void* /*value*/) {
  return cudaSuccess;
}
cudaError_t cudaMemPoolDestroy(cudaMemPool_t /*memPool*/) { return cudaSuccess; }
cudaError_t cudaMallocFromPoolAsync(void** ptr, size_t size, cudaMemPool_t /*memPool*/, cudaStream_t stream) {
  return cudaMallocAsync(ptr, size, stream);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  CUdeviceptr base = 0;
  const bool is_on_device = cuMemGetAddressRange(&base, nullptr, as_address(ptr)) == CUDA_SUCCESS;
  const std::scoped_lock lock(pinned.mutex);
  const cudaMemoryType on_host = pinned.blocks.contains(ptr) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  attributes->type = is_on_device ? cudaMemoryTypeDevice : on_host;
  attributes->devicePointer = is_on_device ? const_cast<void*>(ptr) : nullptr;
  attributes->hostPointer = nullptr;
  return give(&attributes->device, current_device());
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* /*devPtr*/) { return give(handle, {}); }
cudaError_t cudaHostRegister(void* /*ptr*/, size_t /*size*/, unsigned /*flags*/) { return cudaSuccess; }
cudaError_t cudaHostUnregister(void* /*ptr*/) { return cudaSuccess; }
cudaError_t cudaHostGetDevicePointer(void** pDevice, void* pHost, unsigned /*flags*/) { return give(pDevice, pHost); }

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  const std::scoped_lock lock(pinned.mutex);
  pinned.blocks.insert(*pHost = std::calloc(size, 1));
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* ptr) {
  const std::scoped_lock lock(pinned.mutex);
  pinned.blocks.erase(ptr);
  std::free(ptr);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  enqueue(stream, [=] { std::memset(devPtr, value, count); });
  return cudaSuccess;
}

cudaError_t cudaMemset(void* devPtr, int value, size_t count) {
  std::memset(devPtr, value, count);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind == cudaMemcpyDeviceToHost) return from(cuMemcpyDtoHAsync(dst, as_address(src), count, stream));
  if (kind != cudaMemcpyDeviceToDevice) return from(cuMemcpyHtoDAsync(as_address(dst), src, count, stream));
  return from(cuMemcpyAsync(as_address(dst), as_address(src), count, stream));
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  if (kind == cudaMemcpyDeviceToHost) return cudaMemcpyAsync(dst, src, count, kind, nullptr);
  std::memmove(dst, src, count);
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void* userData) {
  enqueue(stream, [=] { fn(userData); });
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* pStream) { return from(cuStreamCreate(pStream, 0)); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  return from(cuStreamCreate(pStream, flags));
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int /*priority*/) {
  return from(cuStreamCreate(pStream, flags));
}
cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long* streamId) {
  return give<unsigned long long>(streamId, reinterpret_cast<std::uintptr_t>(hStream));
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

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* count) {
  if (edges != nullptr) *edges = nullptr;
  return from(cuStreamGetCaptureInfo_v2(stream, reinterpret_cast<CUstreamCaptureStatus*>(status),
                                        reinterpret_cast<cuuint64_t*>(id), graph, dependencies, count));
}

// A graph is one chain of steps, in the order of their capture.
cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t /*stream*/, cudaGraphNode_t* /*dependencies*/,
                                                const cudaGraphEdgeData* /*dependencyData*/, size_t /*numDependencies*/,
                                                unsigned /*flags*/) {
  return cudaSuccess;
}
cudaError_t cudaGraphAddDependencies(cudaGraph_t /*graph*/, const cudaGraphNode_t* /*from*/,
                                     const cudaGraphNode_t* /*to*/, const cudaGraphEdgeData* /*edgeData*/,
                                     size_t /*numDependencies*/) {
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* numNodes) {
  return from(cuGraphGetNodes(graph, nodes, numNodes));
}
cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t* pGraphNode, cudaGraph_t graph,
                                        const cudaGraphNode_t* pDependencies, size_t numDependencies,
                                        cudaEvent_t event) {
  return from(cuGraphAddEventRecordNode(pGraphNode, graph, pDependencies, numDependencies, event));
}
cudaError_t cudaUserObjectCreate(cudaUserObject_t* object_out, void* ptr, cudaHostFn_t destroy,
                                 unsigned initialRefcount, unsigned flags) {
  return from(cuUserObjectCreate(object_out, ptr, destroy, initialRefcount, flags));
}
cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count, unsigned flags) {
  return from(cuGraphRetainUserObject(graph, object, count, flags));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph, unsigned long long flags) {
  return from(cuGraphInstantiateWithFlags(pGraphExec, graph, flags));
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph, unsigned long long /*flags*/) {
  return from(cuGraphInstantiateWithFlags(pGraphExec, graph, 0));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return from(cuGraphLaunch(graphExec, stream));
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return from(cuGraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) { return from(cuGraphExecDestroy(graphExec)); }
