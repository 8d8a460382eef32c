// The simulated device that the stand-ins for CUDA, CUPTI and NCCL share. Each stream is a thread, and kernels
// compute nothing. It lives in the stand-in for the driver.
#pragma once

#include <cupti.h>

#include <array>
#include <cstdint>
#include <functional>
#include <string>

namespace standin {

using Work = std::function<void()>;

struct Kernel {
  std::string name;
  // Says what to do on the stream, given the launch's arguments.
  std::function<Work(void** arguments)> bind;
};

int setting(const char* variable, int fallback);
int device_count();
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
};

struct Observer {
  void (*on_call)(CUpti_CallbackId id, const CUpti_CallbackData& call);
  void (*on_activity)(const Activity& activity);
};
Observer& observer();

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

Work bind_fingerprint_kernel(const std::string& name, void** arguments);

}  // namespace standin
