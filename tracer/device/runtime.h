// The few functions of the CUDA runtime that oddrank calls, in whichever copy the job has loaded.
// Handles are plain pointers here, so that no header is needed; comm/nccl/header_check.cpp checks the types.
#pragma once

#include <string>

namespace oddrank::device {

inline constexpr int kSuccess = 0;
inline constexpr int kNotReady = 600;

struct Runtime {
  int (*get_device)(int* device);
  int (*set_device)(int device);

  int (*create_event)(void** event, unsigned flags);

  int (*record_event)(void* event, void* stream);
  int (*query_event)(void* event);

  int (*exchange_capture_mode)(int* mode);

  [[nodiscard]] bool has_events() const {
    return get_device != nullptr && set_device != nullptr && create_event != nullptr && record_event != nullptr &&
           query_event != nullptr;
  }
};

// As found at the first call. The functions are null if the runtime is linked statically, or not at all.
const Runtime& runtime();

// The calling thread's device, or kUnknownDevice.
int current_device();
// Equal for one physical device in all processes, whatever CUDA_VISIBLE_DEVICES says. Empty if unknown.
std::string identify(int device);
// Whether work for the stream now goes into a graph. True if that cannot be told safely.
bool is_capturing(const void* stream);
// The capture that the stream takes part in, or 0.
std::uint64_t capture_of(const void* stream);

}  // namespace oddrank::device
