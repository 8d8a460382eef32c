// A profiler plugin of the user's own, which says when NCCL has loaded it.
#include <cstdio>

#include "comm/nccl/plugin_abi.h"

using namespace oddrank::nccl;

extern "C" {
profiler::Plugin ncclProfiler_v5{.name = "user",
                                 .init =
                                     [](void**, std::uint64_t, int*, const char*, int, int, int, void*) {
                                       std::puts("the user's plugin is loaded");
                                       return kSuccess;
                                     },
                                 .finalize = [](void*) { return kSuccess; }};
}
