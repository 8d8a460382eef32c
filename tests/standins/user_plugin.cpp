// A profiler plugin of the user's own, which says when NCCL has loaded it. It asks for no events.
#include <cstdint>
#include <cstdio>

// Version 5 of NCCL's interface, for which NCCL installs no header.
struct Plugin {
  const char* name;
  int (*init)(void** context, std::uint64_t id, int* mask);
  int (*start_event)();
  int (*stop_event)();
  int (*record_state)();
  int (*finalize)();
};

namespace {

int init(void** /*context*/, std::uint64_t /*id*/, int* mask) {
  *mask = 0;
  std::puts("the user's plugin is loaded");
  return std::fflush(stdout);
}

int succeed() { return 0; }

}  // namespace

extern "C" {
Plugin ncclProfiler_v5{"user", init, succeed, succeed, succeed, succeed};
}
