// The simulated device, which the stand-ins for CUDA and CUPTI share and on which NVIDIA's own NCCL runs. Each stream
// is a thread, and kernels compute nothing. It lives in the stand-in for the driver.
#pragma once

#include <cupti.h>

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

namespace standin {

using Work = std::function<void()>;

struct Kernel {
  std::string name;
  // Says what to do on the stream, given the launch's arguments: its `kernelParams`, or else its `extra`.
  std::function<Work(void** arguments)> bind;
};

// By the address of its stub on the host.
Kernel& kernel_at(const void* stub);

// The PCI bus of device 0. The others follow it.
inline constexpr int kFirstBus = 0x81;

int setting(const char* variable, int fallback);
int device_count();
// As the runtime does, this gives device 0 to a thread that has no context.
int& current_device();
CUcontext context_of(int device);
int device_of(CUcontext context);

// What CUPTI reports of finished work.
struct Activity {
  const Kernel* kernel;  // null for a copy
  std::array<unsigned, 6> shape;
  std::size_t bytes;
  int device;
  std::uint32_t correlation;
  std::uint32_t graph;
  std::uint64_t start;
  std::uint64_t end;
  bool is_wanted;  // as it was launched
};

struct Observer {
  void (*on_call)(CUpti_CallbackId id, const CUpti_CallbackData& call);
  bool (*wants)(const Activity& activity);
  void (*on_activity)(const Activity& activity);
};
Observer& observer();

// CUPTI forbids calls of CUDA within a callback, so this ends the process there.
void forbid_in_callback(const char* function);

// Runs a driver function between CUPTI's callbacks.
CUresult traced(CUpti_CallbackId id, const void* parameters, const std::function<CUresult()>& body,
                const char* symbol = nullptr);
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TRACED(function, ...)                      \
  const function##_params parameters{__VA_ARGS__}; \
  return standin::Traced{CUPTI_DRIVER_TRACE_CBID_##function, &parameters} + [&]() -> CUresult

struct Traced {
  CUpti_CallbackId id;
  const void* parameters;
  CUresult operator+(const std::function<CUresult()>& body) const { return traced(id, parameters, body); }
};

// Puts work on the stream, or into the graph that is being captured there.
void enqueue(CUstream stream, Work work, const Activity* activity = nullptr);
void wait_for(CUstream stream);

// The plain allocation that holds the address, as its start and its size. Both are 0 if there is none.
std::pair<CUdeviceptr, std::size_t> allocation_at(CUdeviceptr address);

Work bind_fingerprint_kernel(const std::string& name, void** arguments);

}  // namespace standin
