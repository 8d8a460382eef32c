// What the scenarios share. They use only NVIDIA's own interfaces and no MPI, so that the same program runs on the
// simulated device and on hardware, under mpirun or torchrun.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <string>

// One build runs on every version of NCCL. These are null on those that lack them.
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
#pragma weak ncclAlltoAll
#pragma weak ncclGather
#pragma weak ncclScatter
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 0)
#pragma weak ncclCommGetUniqueId
#pragma weak ncclCommGrow
#endif

inline void check(int result, const char* call) {
  if (result == 0) return;
  std::fprintf(stderr, "%s failed with %d\n", call, result);
  std::exit(1);
}
#define CHECK(call) check(call, #call)
#define SUM(count, communicator, on) CHECK(ncclAllReduce(data, data, count, ncclFloat, ncclSum, communicator, on))

using Scenarios = std::map<std::string, std::function<void()>>;

inline Scenarios& scenarios() {
  static Scenarios all;
  return all;
}

inline bool add_scenarios(Scenarios more) {
  scenarios().merge(more);
  return true;
}

inline int from_launcher(const char* mpi_variable, const char* torchrun_variable, int fallback) {
  for (const char* variable :
       {mpi_variable, torchrun_variable, torchrun_variable[0] == 'R' ? "TEST_RANK" : "TEST_SIZE"}) {
    if (const char* value = std::getenv(variable)) return std::atoi(value);
  }
  return fallback;
}

inline const int rank = from_launcher("OMPI_COMM_WORLD_RANK", "RANK", 0);
inline const int size = from_launcher("OMPI_COMM_WORLD_SIZE", "WORLD_SIZE", 1);
inline constexpr std::size_t kMiB = 1U << 20;
// Too large for NCCL to buffer.
inline constexpr std::size_t kLarge = 16 * kMiB;

inline bool is_faulty = true;
inline unsigned seed = 0;
inline int device = 0;
inline cudaStream_t stream = nullptr;
inline float* data = nullptr;

// Whether this rank is the one that goes wrong.
inline bool is_odd() { return is_faulty && rank == 1; }

inline cudaStream_t new_stream() {
  cudaStream_t created = nullptr;
  CHECK(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
  return created;
}

inline void use_device(int wanted) {
  int devices = 0;
  CHECK(cudaGetDeviceCount(&devices));
  // NCCL lets ranks share a GPU if it takes them to be on different hosts.
  if (devices < size) setenv("NCCL_HOSTID", ("host" + std::to_string(rank)).c_str(), 1);
  CHECK(cudaSetDevice(device = wanted % devices));
  stream = new_stream();
  CHECK(cudaMalloc(reinterpret_cast<void**>(&data), 2 * kLarge * sizeof(float)));
}

// Through a file in the current folder. Rank 0 passes the id, or has one made.
inline ncclUniqueId share_id(const ncclUniqueId* given = nullptr) {
  static int count = 0;
  const std::string file = "id-" + std::to_string(++count);
  ncclUniqueId id{};
  if (rank == 0) {
    given != nullptr ? void(id = *given) : CHECK(ncclGetUniqueId(&id));
    std::ofstream(file + ".new").write(id.internal, sizeof id);
    std::rename((file + ".new").c_str(), file.c_str());
  }
  while (!std::ifstream(file).read(id.internal, sizeof id)) usleep(1000);
  return id;
}

inline ncclComm_t connect_all() {
  ncclComm_t communicator = nullptr;
  CHECK(ncclCommInitRank(&communicator, size, share_id(), rank));  // connect
  return communicator;
}

// For a non-blocking communicator.
inline void settle(ncclComm_t communicator, ncclResult_t result) {
  while (result == ncclInProgress) {
    usleep(200);
    CHECK(ncclCommGetAsyncError(communicator, &result));
  }
  CHECK(result);
}

// A kernel that runs for so long. It is PTX, so that no CUDA compiler is needed.
inline void spin(double seconds, cudaStream_t on = stream) {
  static CUfunction kernel = [] {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    CHECK(cuModuleLoadData(&module, R"(
      .version 7.0
      .target sm_70
      .address_size 64
      .visible .entry _Z4spinm(.param .u64 duration) {
        .reg .u64 end, now;
        .reg .pred is_early;
        ld.param.u64 end, [duration];
        mov.u64 now, %globaltimer;
        add.u64 end, end, now;
      again:
        mov.u64 now, %globaltimer;
        setp.lt.u64 is_early, now, end;
        @is_early bra again;
        ret;
      })"));
    CHECK(cuModuleGetFunction(&function, module, "_Z4spinm"));
    return function;
  }();
  auto nanoseconds = static_cast<std::uint64_t>(seconds * 1e9);
  void* arguments = &nanoseconds;
  CHECK(cuLaunchKernel(kernel, 3, 2, 1, 32, 1, 1, 0, on, &arguments, nullptr));
}

template <class Body>
cudaGraphExec_t capture_graph(Body body) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  body();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&runnable, graph, 0));
  CHECK(cudaGraphDestroy(graph));
  return runnable;
}

// An all-to-all as frameworks make it: a message to every member, and to oneself.
inline void exchange(ncclComm_t communicator, std::size_t count, cudaStream_t on = stream) {
  int members = 0;
  CHECK(ncclCommCount(communicator, &members));
  CHECK(ncclGroupStart());
  for (int peer = 0; peer < members; ++peer) {
    CHECK(ncclSend(data, count, ncclFloat, peer, communicator, on));
    CHECK(ncclRecv(data + kLarge, count, ncclFloat, peer, communicator, on));
  }
  settle(communicator, ncclGroupEnd());
}

// As a real job begins: with broadcasts, an all-to-all and a graph. This also makes the connections, which block the
// host.
inline ncclComm_t connect_and_warm() {
  ncclComm_t communicator = connect_all();
  for (int step = 0; step < 3; ++step) CHECK(ncclBroadcast(data, data, 8, ncclFloat, 0, communicator, stream));
  exchange(communicator, 8);
  SUM(8, communicator, stream);
  cudaGraphExec_t graph = capture_graph([&] { SUM(8, communicator, stream); });
  for (int step = 0; step < 2; ++step) CHECK(cudaGraphLaunch(graph, stream));
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaGraphExecDestroy(graph));
  return communicator;
}

inline void finish(std::initializer_list<ncclComm_t> communicators) {
  CHECK(cudaDeviceSynchronize());
  for (ncclComm_t communicator : communicators) CHECK(ncclCommDestroy(communicator));  // finish
}

template <class Body>
void on_world(Body body) {
  ncclComm_t world = connect_and_warm();
  body(world);
  finish({world});
}
