// The few functions of the CUDA driver that oddrank calls. Every copy of the runtime, shared or static, lies on top of
// it, and an error here never shows in the program's cudaGetLastError. Handles are plain pointers, so that no header
// is needed; comm/nccl/header_check.cpp checks the constants.
#pragma once

#include <cstdint>
#include <string>

namespace oddrank::device {

inline constexpr int kSuccess = 0;
inline constexpr int kNotReady = 600;
inline constexpr unsigned kDisableTiming = 2;
inline constexpr int kRelaxedCapture = 2;

// A function that the driver may lack. Calling a missing function returns kNotFound.
template <class... Arguments>
struct DriverFunction {
  static constexpr int kNotFound = 500;

  int operator()(Arguments... arguments) const { return address != nullptr ? address(arguments...) : kNotFound; }

  int (*address)(Arguments...) = nullptr;
};

struct Driver {
  DriverFunction<int*> get_version;
  DriverFunction<int*> get_device;
  DriverFunction<unsigned char*, int> get_uuid;

  DriverFunction<void**, int> retain_context;
  DriverFunction<int> release_context;
  DriverFunction<void*> push_context;
  DriverFunction<void**> pop_context;

  DriverFunction<void**, unsigned> create_event;
  DriverFunction<void*, const void*> record_event;
  DriverFunction<void*> query_event;
  DriverFunction<void*> destroy_event;

  DriverFunction<int*> exchange_capture_mode;
  DriverFunction<const void*, int*, std::uint64_t*, void*, void*, void*> get_capture;
};

// The driver's functions, which all fail until the job has loaded the driver.
const Driver& driver();

// The device of the calling thread's context, or kUnknownDevice.
int current_device();
// The device that the runtime would use, which is device 0 on a thread that has chosen none.
int chosen_device();
// The device's UUID, which is equal in all processes whatever CUDA_VISIBLE_DEVICES says. Empty if unknown.
std::string identify(int device);
// Whether work for the stream now goes into a graph.
bool is_capturing(const void* stream);
// The capture that the stream takes part in, or 0.
std::uint64_t capture_of(const void* stream);

}  // namespace oddrank::device
