// The fingerprint on a GPU. NVRTC compiles it on first use, after tracer/values/fingerprint_core.h.
// No thread waits for another, so the tests can run the threads one after another on a CPU.

// Lies in the host's memory, where the device can write.
struct Delivery {
  oddrank::values::Sums sums;
  volatile oddrank::values::U64 ticket;
};

template <class T>
__device__ void add_to_total(T* total, T value) {
#ifdef __CUDA_ARCH__
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_down_sync(~0U, value, distance);
  if (threadIdx.x % 32 != 0) return;
#endif
  if (value != 0) atomicAdd(total, value);
}

extern "C" __global__ void oddrank_sum(oddrank::values::TensorView view, oddrank::values::Sums* total) {
  using namespace oddrank::values;
  Sums sums{};
  const U64 count = view.count();
  const U64 threads = static_cast<U64>(gridDim.x) * blockDim.x;
  for (U64 index = static_cast<U64>(blockIdx.x) * blockDim.x + threadIdx.x; index < count; index += threads) {
    add_element(sums, view, index);
  }
  add_to_total(&total->hash, sums.hash);
  add_to_total(&total->norm, sums.norm);
  add_to_total(&total->nans, sums.nans);
  add_to_total(&total->infinities, sums.infinities);
}

// One thread. It leaves the total cleared for its next use.
extern "C" __global__ void oddrank_deliver(oddrank::values::Sums* total, Delivery* delivery,
                                           oddrank::values::U64 ticket) {
  delivery->sums = *total;
  *total = {};
  __threadfence_system();
  delivery->ticket = ticket;
}
