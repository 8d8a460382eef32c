// NCCL and CUDA scenarios. Usage: program SCENARIO [healthy]. scenarios.py says what each should yield, and a
// comment with a scenario's name marks a line that its finding must point to.
#include <cupti.h>

#include <chrono>
#include <map>
#include <thread>
#include <vector>

#include "tests/gpu/job.h"

namespace {

#define SUM(count, communicator, on) CHECK(ncclAllReduce(data, data, count, ncclFloat, ncclSum, communicator, on))

void finish(std::initializer_list<ncclComm_t> communicators) {
  CHECK(cudaDeviceSynchronize());
  for (ncclComm_t communicator : communicators) CHECK(ncclCommDestroy(communicator));
}

// Connections are made on first use, and block the host. These scenarios are about what comes after.
ncclComm_t connect_and_warm() {
  ncclComm_t communicator = connect_all();
  SUM(8, communicator, stream);
  CHECK(cudaStreamSynchronize(stream));
  return communicator;
}

template <class Body>
void on_world(Body body) {
  ncclComm_t world = connect_and_warm();
  body(world);
  finish({world});
}

cudaGraphExec_t capture_sum(ncclComm_t world) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  spin(0);
  SUM(8, world, stream);  // capture
  usleep(30000);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&runnable, graph, 0));
  CHECK(cudaGraphDestroy(graph));
  return runnable;
}

void operation() {
  on_world([](ncclComm_t world) {
    if (is_odd()) {
      CHECK(ncclBcast(data, 8, ncclFloat, 0, world, stream));  // operation
    } else {
      SUM(8, world, stream);
    }
  });
}

void count() {
  on_world([](ncclComm_t world) { SUM(is_odd() ? kLarge / 2 : kLarge, world, stream); });  // count
}

void type() {
  on_world([](ncclComm_t world) {
    CHECK(ncclAllReduce(data, data, 8, is_odd() ? ncclInt32 : ncclFloat, ncclSum, world, stream));  // type
  });
}

void reduction() {
  on_world([](ncclComm_t world) {
    CHECK(ncclAllReduce(data, data, 8, ncclFloat, is_odd() ? ncclMax : ncclSum, world, stream));  // reduction
  });
}

void root() {
  on_world([](ncclComm_t world) {
    CHECK(ncclBroadcast(data, data, kLarge, ncclFloat, is_odd() ? 1 : 0, world, stream));  // root
  });
}

void equal_bytes() {
  on_world([](ncclComm_t world) {
    const ncclDataType_t element = is_odd() ? ncclInt8 : ncclFloat;
    CHECK(ncclAllGather(data, data + 64, is_odd() ? 32 : 8, element, world, stream));  // equal_bytes
  });
}

void grouping() {
  on_world([](ncclComm_t world) {
    if (is_odd()) CHECK(ncclGroupStart());
    for (int step = 0; step < 2; ++step) SUM(8, world, stream);  // grouping
    if (is_odd()) CHECK(ncclGroupEnd());
  });
}

void skipped() {
  on_world([](ncclComm_t world) {
    for (int step = 0; step < (is_odd() ? 2 : 3); ++step) SUM(8, world, stream);  // skipped
  });
}

void ring() {
  on_world([](ncclComm_t world) {
    if (!is_faulty) CHECK(ncclGroupStart());
    CHECK(ncclSend(data, kLarge, ncclFloat, (rank + 1) % size, world, stream));  // ring
    CHECK(ncclRecv(data + kLarge, kLarge, ncclFloat, (rank + size - 1) % size, world, stream));
    if (!is_faulty) CHECK(ncclGroupEnd());
  });
}

void message_size() {
  on_world([](ncclComm_t world) {
    if (rank == 0) CHECK(ncclSend(data, kLarge, ncclFloat, 1, world, stream));  // message_size
    if (rank == 1) CHECK(ncclRecv(data, is_faulty ? kLarge / 2 : kLarge, ncclFloat, 0, world, stream));
  });
}

void crossed(cudaStream_t second_stream, bool polls) {
  std::array communicators{connect_and_warm(), connect_and_warm()};
  if (is_odd()) std::swap(communicators[0], communicators[1]);
  SUM(8, communicators[0], stream);  // one_stream two_streams polling
  usleep(100000);
  SUM(8, communicators[1], second_stream);
  while (polls && cudaStreamQuery(stream) == cudaErrorNotReady) usleep(1000);
  finish({communicators[0], communicators[1]});
}

// An event carries the order from one stream to the other, and the host waits in a copy.
void through_event() {
  std::array communicators{connect_and_warm(), connect_and_warm()};
  if (is_odd()) std::swap(communicators[0], communicators[1]);
  cudaStream_t other = new_stream();
  cudaEvent_t event = nullptr;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  SUM(8, communicators[0], stream);  // through_event
  CHECK(cudaEventRecord(event, stream));
  CHECK(cudaStreamWaitEvent(other, event, 0));
  SUM(8, communicators[1], other);
  float result = 0;
  CHECK(cudaMemcpyAsync(&result, data, sizeof result, cudaMemcpyDeviceToHost, other));
  finish({communicators[0], communicators[1]});
}

void slow_kernel() {
  on_world([](ncclComm_t world) {
    spin(is_odd() ? 60 : rank == 1 ? 1.5 : 0);
    SUM(8, world, stream);  // slow_kernel
  });
}

void slow_host() {
  on_world([](ncclComm_t world) {
    if (rank == 1) usleep(is_faulty ? 60000000 : 1500000);  // slow_host
    SUM(8, world, stream);
  });
}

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

void same_device() {
  if (is_odd()) use_device(0);
  finish({connect_all()});
}

void joining(int members, int place) {
  ncclComm_t world = nullptr;
  CHECK(ncclCommInitRank(&world, members, share_id(), place));  // other_size same_place
  finish({world});
}

void other_id() {
  ncclUniqueId id = share_id();
  if (is_odd()) CHECK(ncclGetUniqueId(&id));
  ncclComm_t world = nullptr;
  CHECK(ncclCommInitRank(&world, size, id, rank));  // other_id
  finish({world});
}

// The keys turn the order round, so that NCCL's ranks are not the world's.
void split() {
  on_world([](ncclComm_t world) {
    ncclComm_t part = nullptr;
    CHECK(ncclCommSplit(world, rank == 0 ? NCCL_SPLIT_NOCOLOR : 7, size - rank, &part, nullptr));
    if (part == nullptr) return;
    CHECK(ncclAllReduce(data, data, 8, ncclFloat, is_odd() ? ncclMin : ncclSum, part, stream));  // split
    finish({part});
  });
}

void nonblocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t world = nullptr;
  ncclComm_t copy = nullptr;
  const ncclResult_t started = ncclCommInitRankConfig(&world, size, share_id(), rank, &config);
  settle(world, started);
  settle(world, ncclCommSplit(world, 0, rank, &copy, &config));
  while (__atomic_load_n(&copy, __ATOMIC_ACQUIRE) == nullptr) usleep(200);
  settle(copy, ncclInProgress);
  settle(copy, ncclAllReduce(data, data, 8, ncclFloat, is_odd() ? ncclMin : ncclSum, copy, stream));  // nonblocking
  CHECK(cudaStreamSynchronize(stream));
  for (ncclComm_t communicator : {copy, world}) {
    settle(communicator, ncclCommFinalize(communicator));
    CHECK(ncclCommDestroy(communicator));
  }
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 0)
void resize() {
  ncclComm_t world = connect_and_warm();
  ncclComm_t smaller = nullptr;
  ncclComm_t larger = nullptr;
  ncclUniqueId id{};
  int last = size - 1;
  if (rank != last) CHECK(ncclCommShrink(world, &last, 1, &smaller, nullptr, 0));
  if (rank != last) SUM(8, smaller, stream);
  if (rank == 0) CHECK(ncclCommGetUniqueId(smaller, &id));
  id = share_id(&id);
  CHECK(ncclCommGrow(smaller, size, rank == last ? &id : nullptr, rank == last ? last : -1, &larger, nullptr));
  CHECK(ncclAllReduce(data, data, 8, ncclFloat, is_odd() ? ncclMin : ncclSum, larger, stream));  // resize
  finish({larger, smaller, world});
}
#endif

// A wait is under way on another stream during the capture, so that a careless poller would spoil it.
void replay() {
  on_world([](ncclComm_t world) {
    cudaStream_t other = new_stream();
    spin(0.1, other);
    SUM(8, world, other);
    cudaGraphExec_t graph = capture_sum(world);
    CHECK(cudaStreamSynchronize(other));
    for (int step = 0; step < (is_odd() ? 2 : 3); ++step) CHECK(cudaGraphLaunch(graph, stream));  // replay
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaGraphExecDestroy(graph));
  });
}

void capture() {
  on_world([](ncclComm_t world) {
    if (is_odd()) {
      SUM(8, world, stream);
    } else {
      cudaGraphExec_t graph = capture_sum(world);
      CHECK(cudaGraphLaunch(graph, stream));
      CHECK(cudaStreamSynchronize(stream));
      CHECK(cudaGraphExecDestroy(graph));
    }
  });
}

void aborted() {
  ncclComm_t world = connect_and_warm();
  if (!is_odd()) SUM(8, world, stream);  // aborted
  usleep(300000);
  if (!is_faulty) CHECK(cudaStreamSynchronize(stream));
  CHECK(ncclCommAbort(world));
}

// Each process drives two devices: from a thread for each, or from one thread with groups.
void several_devices(bool has_threads) {
  std::array<ncclComm_t, 2> communicators{};
  const ncclUniqueId id = share_id();
  const auto for_both = [&](auto step) {
    std::vector<std::jthread> threads;
    if (!has_threads) CHECK(ncclGroupStart());
    for (int local = 0; local < 2; ++local) {
      const auto run = [=] {
        CHECK(cudaSetDevice(2 * rank + local));
        step(local);
      };
      has_threads ? void(threads.emplace_back(run)) : run();
    }
    if (!has_threads) CHECK(ncclGroupEnd());
  };
  for_both([&](int local) { CHECK(ncclCommInitRank(&communicators.at(local), 2 * size, id, 2 * rank + local)); });
  for_both([&](int local) {
    const ncclRedOp_t op = is_odd() && local == 1 ? ncclMax : ncclSum;
    CHECK(ncclAllReduce(nullptr, nullptr, 8, ncclFloat, op, communicators.at(local), nullptr));  // devices threads
  });
  finish({communicators[0], communicators[1]});
}

void ungrouped() {
  std::array<ncclComm_t, 2> communicators{};
  CHECK(ncclCommInitAll(communicators.data(), 2, nullptr));
  for (int local = 0; local < 2; ++local) {
    CHECK(cudaSetDevice(local));
    SUM(8, communicators.at(local), nullptr);  // ungrouped
    if (is_faulty) CHECK(cudaStreamSynchronize(nullptr));
  }
  finish({communicators[0], communicators[1]});
}

// Legal differences between ranks.
void legal() {
  on_world([](ncclComm_t world) {
    if (rank == 0) SUM(0, world, stream);
    if (rank == 1 && ncclBroadcast(data, data, 8, ncclFloat, size, world, stream) != ncclInvalidArgument) std::abort();
    CHECK(rank == 0 ? ncclBcast(data, 8, ncclFloat, 0, world, stream)
                    : ncclBroadcast(data, data, 8, ncclFloat, 0, world, stream));

    auto scale = static_cast<float>(rank);
    ncclRedOp_t scaled{};
    CHECK(ncclRedOpCreatePreMulSum(&scaled, &scale, ncclFloat, ncclScalarHostImmediate, world));
    CHECK(ncclReduce(data, data, 8, ncclFloat, scaled, 1, world, stream));
    CHECK(ncclRedOpDestroy(scaled, world));
    CHECK(ncclReduceScatter(data, data + 64, 8, ncclFloat, ncclAvg, world, new_stream()));

    CHECK(ncclGroupStart());
    for (int offset = 0; offset < size; ++offset) {
      CHECK(ncclGroupStart());
      CHECK(ncclRecv(data + kLarge, 8, ncclFloat, (rank + offset) % size, world, stream));
      CHECK(ncclSend(data, 8, ncclFloat, offset, world, stream));
      CHECK(ncclGroupEnd());
    }
    CHECK(ncclGroupEnd());
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
    CHECK(ncclAlltoAll(data, data + kLarge, 8, ncclFloat, world, stream));
    CHECK(ncclGather(data, data + kLarge, 8, ncclFloat, 0, world, stream));
    CHECK(ncclScatter(data, data + kLarge, 8, ncclFloat, 0, world, stream));
    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
    if (rank != 0) return;
    CHECK(ncclGroupStart());
    SUM(8, world, stream);
    CHECK(ncclGroupSimulateEnd(&estimate));
#endif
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

void profiler() {
  on_world([](ncclComm_t world) {
    static int launches = 0;
    CUpti_SubscriberHandle subscriber = nullptr;
    CHECK(cuptiSubscribe(
        &subscriber, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) { ++launches; }, nullptr));
    CHECK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
    spin(0);
    CHECK(launches == 2 ? 0 : 1);
    SUM(8, world, stream);
  });
}

// Prints the host's nanoseconds for a small collective, and for a launch.
void overhead() {
  on_world([](ncclComm_t world) {
    const auto time = [](auto step) {
      constexpr int kBatches = 20;
      constexpr int kBatch = 200;
      std::chrono::nanoseconds spent{};
      for (int batch = 0; batch < kBatches; ++batch) {
        const auto start = std::chrono::steady_clock::now();
        for (int index = 0; index < kBatch; ++index) step();
        spent += std::chrono::steady_clock::now() - start;
        CHECK(cudaStreamSynchronize(stream));
      }
      return static_cast<long>(spent.count() / kBatches / kBatch);
    };
    const long collective = time([&] { SUM(2, world, stream); });
    const long launch = time([] { spin(0); });
    if (rank == 0) std::printf("%ld %ld\n", collective, launch);
  });
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> scenarios {
    {"operation", operation}, {"count", count}, {"type", type}, {"reduction", reduction}, {"root", root},
        {"equal_bytes", equal_bytes}, {"grouping", grouping}, {"skipped", skipped}, {"ring", ring},
        {"message_size", message_size}, {"one_stream", [] { crossed(stream, false); }},
        {"two_streams", [] { crossed(new_stream(), false); }}, {"polling", [] { crossed(stream, true); }},
        {"through_event", through_event}, {"slow_kernel", slow_kernel}, {"slow_host", slow_host}, {"crash", crash},
        {"out_of_memory", out_of_memory}, {"imbalance", imbalance}, {"same_device", same_device},
        {"other_size", [] { joining(is_odd() ? size + 1 : size, rank); }},
        {"same_place", [] { joining(size, is_odd() ? 0 : rank); }}, {"other_id", other_id}, {"split", split},
        {"nonblocking", nonblocking}, {"replay", replay}, {"capture", capture}, {"aborted", aborted},
        {"devices", [] { several_devices(false); }}, {"threads", [] { several_devices(true); }},
        {"ungrouped", ungrouped}, {"legal", legal}, {"memory", memory}, {"profiler", profiler}, {"overhead", overhead},
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 0)
        {"resize", resize},
#endif
  };
  constexpr int kUnknownScenario = 77;
  if (argc < 2 || !scenarios.contains(argv[1])) return kUnknownScenario;
  if (argc > 2 && std::string(argv[2]) == "exists") return 0;
  is_faulty = argc == 2;
  use_device(rank);
  scenarios.at(argv[1])();
}
