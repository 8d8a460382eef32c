// What the host pays for an NCCL call and for a launch callback. benchmarks/run.py runs this with the library
// preloaded.
#include <benchmark/benchmark.h>
#include <dlfcn.h>
#include <nccl.h>

#include <array>

#include "benchmarks/null_nvidia.h"

namespace {

ncclComm_t communicator() {
  static ncclComm_t only = [] {
    ncclComm_t created = nullptr;
    reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "InitializeInjection"))();
    ncclCommInitRank(&created, 1, {}, 0);
    return created;
  }();
  return only;
}

template <auto kAllReduce>
void all_reduce(benchmark::State& state) {
  ncclComm_t world = communicator();
  // One stream would soon have more launches than are watched, and the rest would come cheaper.
  static std::array<int, 64> streams;
  for (std::size_t index = 0; state.KeepRunning(); ++index) {
    auto* stream = reinterpret_cast<cudaStream_t>(&streams.at(index / 1024 % streams.size()));
    kAllReduce(nullptr, nullptr, 2, ncclFloat, ncclSum, world, stream);
  }
}

// Both callbacks of one launch, over a hundred kernels in turn.
void launch(benchmark::State& state) {
  communicator();
  const CUpti_CallbackFunc callback = subscribed_callback();
  cuLaunchKernel_params parameters{nullptr, 8, 1, 1, 256, 1, 1};
  CUresult result = CUDA_SUCCESS;
  CUpti_CallbackData call{
      CUPTI_API_ENTER, "", &parameters, &result, "_Z6kernelPf", reinterpret_cast<CUcontext>(&result)};
  for (std::uintptr_t index = 0; state.KeepRunning(); ++index) {
    parameters.f = reinterpret_cast<CUfunction>(index % 100 * 64);
    for (const CUpti_ApiCallbackSite site : {CUPTI_API_ENTER, CUPTI_API_EXIT}) {
      call.callbackSite = site;
      callback(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &call);
    }
  }
}

// The first of each pair grows the log until it wraps.
BENCHMARK(all_reduce<ncclAllReduce>)->Name("call_growing")->Iterations(500'000);
BENCHMARK(all_reduce<ncclAllReduce>)->Name("call")->Iterations(3'000'000);
BENCHMARK(all_reduce<pncclAllReduce>)->Name("bare_call")->Iterations(3'000'000);
BENCHMARK(launch)->Name("launch_growing")->Iterations(800'000);
BENCHMARK(launch)->Name("launch")->Iterations(3'000'000);

}  // namespace

BENCHMARK_MAIN();
