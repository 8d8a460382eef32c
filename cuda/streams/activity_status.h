// Tracks whether kernels and device memory are being recorded, so that the report can say why they are not.
#pragma once

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "tracer/base/environment.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank::device {

// Set once the driver has loaded the CUPTI client, which then reports its own failures.
inline std::atomic<bool> is_injected{false};

inline bool is_activity_wanted() {
  const char* level = std::getenv(settings::kLevel);
  return level != nullptr && std::string_view(level) != "comm";
}

inline bool is_driver_taken_by_another_tool() {
  const char* injection = std::getenv(settings::kCudaInjection);
  return injection != nullptr && !std::string_view(injection).ends_with(settings::kPreloadName);
}

// Notes why kernels and device memory go unrecorded, if they do. Call it only in a process that has used a device.
inline void note_unrecorded_activity() {
  if (is_injected || !is_activity_wanted()) return;
  the_recorder.note(
      NoteKind::kRemark,
      is_driver_taken_by_another_tool()
          ? "kernels and device memory were not recorded, because CUDA_INJECTION64_PATH names another tool"
          : "kernels and device memory were not recorded; `oddrank doctor` says why");
}

}  // namespace oddrank::device
