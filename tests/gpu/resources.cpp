// Ranks that fail, and what CUPTI sees of kernels and memory.
#include <cupti.h>

#include <atomic>
#include <chrono>

#include "include/oddrank.h"
#include "tests/gpu/job.h"

namespace resources {
namespace {

void crash() {
  on_world([](ncclComm_t world) {
    if (is_odd()) std::abort();  // crash
    SUM(8, world, stream);
  });
}

// The healthy twin does as allocators do, and tries again for less.
void out_of_memory() {
  on_world([](ncclComm_t world) {
    std::size_t free = 0;
    std::size_t total = 0;
    CHECK(cudaMemGetInfo(&free, &total));
    void* block = nullptr;
    const bool has_failed = rank == 1 && cudaMalloc(&block, 2 * total) != cudaSuccess;  // out_of_memory
    cudaGetLastError();
    if (!has_failed || !is_faulty) SUM(8, world, stream);
  });
}

void imbalance() {
  on_world([](ncclComm_t world) {
    void* block = nullptr;
    CHECK(cudaMalloc(&block, is_odd() ? 4096 * kMiB : kMiB));  // imbalance
    SUM(8, world, stream);
  });
}

// Every route to device memory: 1, 2, 4, 8, 16 and 32 MiB are live at the peak.
void memory() {
  on_world([](ncclComm_t /*world*/) {
    std::array<void*, 4> blocks{};
    std::size_t pitch = 0;
    CHECK(cudaMalloc(&blocks[0], kMiB));
    CHECK(cudaMallocManaged(&blocks[1], 2 * kMiB, cudaMemAttachGlobal));
    CHECK(cudaMallocPitch(&blocks[2], &pitch, 4095, 1024));
    CHECK(cudaMallocAsync(&blocks[3], 8 * kMiB, stream));
    CUarray array = nullptr;
    const CUDA_ARRAY_DESCRIPTOR shape{2048, 2048, CU_AD_FORMAT_FLOAT, 1};
    CHECK(cuArrayCreate(&array, &shape));

    CUmemAllocationProp place{.type = CU_MEM_ALLOCATION_TYPE_PINNED};
    place.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    place.location.id = device;
    CUmemGenericAllocationHandle handle = 0;
    CUdeviceptr address = 0;
    CHECK(cuMemCreate(&handle, 32 * kMiB, &place, 0));  // memory
    CHECK(cuMemAddressReserve(&address, 32 * kMiB, 0, 0, 0));
    CHECK(cuMemMap(address, 32 * kMiB, 0, handle, 0));
    CHECK(cuMemRelease(handle));

    CHECK(cudaMemcpyAsync(data, blocks[0], kMiB, cudaMemcpyDeviceToDevice, stream));
    spin(0.02);
    CHECK(cudaStreamSynchronize(stream));
    for (void* block : {blocks[0], blocks[1], blocks[2]}) CHECK(cudaFree(block));
    CHECK(cudaFreeAsync(blocks[3], stream));
    CHECK(cuArrayDestroy(array));
    CHECK(cuMemUnmap(address, 32 * kMiB));
  });
}

// Another client of CUPTI, which begins as torch.profiler does: with a clock of its own.
void profiler() {
  on_world([](ncclComm_t world) {
    static std::atomic<int> launches = 0;
    CUpti_SubscriberHandle subscriber = nullptr;
    CHECK(cuptiActivityRegisterTimestampCallback([] { return std::uint64_t{1}; }));
    CHECK(cuptiSubscribe(
        &subscriber, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) { ++launches; }, nullptr));
    CHECK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
    spin(0);
    CHECK(launches == 2 ? 0 : 1);
    SUM(8, world, stream);
  });
}

void steps() {
  on_world([](ncclComm_t world) {
    for (unsigned step = 0; step < 60; ++step) {
      oddrank_step(step);
      spin(0);
      SUM(8, world, stream);
    }
  });
}

// As a custom all-reduce prepares.
void shared_memory() {
  on_world([](ncclComm_t /*world*/) {
    cudaIpcMemHandle_t handle{};
    CHECK(cudaIpcGetMemHandle(&handle, data));
  });
}

// The thread's own time leaves out what a simulated device takes from it, on a host with few cores.
std::chrono::nanoseconds time_of_thread() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// Prints the host's nanoseconds for a small collective, and for a launch.
void overhead() {
  on_world([](ncclComm_t world) {
    const auto time = [](auto step) {
      constexpr int kBatches = 20;
      constexpr int kBatch = 200;
      std::chrono::nanoseconds spent{};
      for (int batch = 0; batch < kBatches; ++batch) {
        const auto start = time_of_thread();
        for (int index = 0; index < kBatch; ++index) step();
        spent += time_of_thread() - start;
        CHECK(cudaStreamSynchronize(stream));
      }
      return static_cast<long>(spent.count() / kBatches / kBatch);
    };
    const long collective = time([&] { SUM(2, world, stream); });
    const long launch = time([] { spin(0); });
    if (rank == 0) std::printf("figures: %ld %ld\n", collective, launch);
  });
}

const bool is_listed = add_scenarios({
    {"crash", crash},
    {"out_of_memory", out_of_memory},
    {"imbalance", imbalance},
    {"memory", memory},
    {"profiler", profiler},
    {"steps", steps},
    {"shared_memory", shared_memory},
    {"overhead", overhead},
});

}  // namespace
}  // namespace resources
