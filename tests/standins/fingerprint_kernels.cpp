// libcuda: what oddrank's own kernels need. Their real source runs here, one thread after another.
#include <cstring>

#include "tests/standins/device.h"
#include "tracer/values/fingerprint_core.h"

namespace {

struct Index {
  unsigned x;
};
thread_local Index threadIdx, blockIdx, blockDim, gridDim;

template <class T>
void atomicAdd(T* total, T value) {
  *total += value;
}

// NOLINTBEGIN(bugprone-reserved-identifier)
void __threadfence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
#undef __device__
#undef __global__
#define __device__
#define __global__
// NOLINTEND(bugprone-reserved-identifier)
#include "cuda/fingerprint/fingerprint_kernel.cu"

template <class T>
T argument(void** arguments, int index) {
  return *static_cast<T*>(arguments[index]);
}

}  // namespace

namespace standin {

Work bind_fingerprint_kernel(const std::string& name, void** arguments) {
  using namespace oddrank::values;
  if (name == "oddrank_deliver") {
    return [total = argument<Sums*>(arguments, 0), delivery = argument<Delivery*>(arguments, 1),
            ticket = argument<U64>(arguments, 2)] { oddrank_deliver(total, delivery, ticket); };
  }
  return [view = argument<TensorView>(arguments, 0), total = argument<Sums*>(arguments, 1)] {
    gridDim.x = 3;
    blockDim.x = 5;
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
      for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) oddrank_sum(view, total);
    }
  };
}

}  // namespace standin

// NVRTC asks for this, for its cache, and crashes if the function is missing.
CUresult cuGetExportTable(const void** /*ppExportTable*/, const CUuuid* /*pExportTableId*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemHostRegister(void* /*p*/, size_t /*bytesize*/, unsigned /*Flags*/) { return CUDA_SUCCESS; }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* pdptr, void* p, unsigned /*Flags*/) {
  *pdptr = reinterpret_cast<CUdeviceptr>(p);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
  standin::enqueue(hStream, [=] { std::memset(reinterpret_cast<void*>(dstDevice), uc, N); });
  return CUDA_SUCCESS;
}
