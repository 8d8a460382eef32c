// The program's CUDA calls that order NCCL's launches, or wait for them. They are seen by hooks on shared
// runtime libraries, or else by CUPTI. The runtime's and the driver's functions take the same leading arguments.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "cuda/streams/stream_order.h"

namespace oddrank::device {

// What a CUDA call does. The trailing comments name its leading arguments.
enum class Action : std::uint8_t {
  kSynchronizeStream,  // stream
  kSynchronizeEvent,   // event
  kSynchronizeDevice,
  kQueryStream,    // stream
  kQueryEvent,     // event
  kCopyToHost,     // stream; it waits only if the memory is pageable
  kRecordEvent,    // event, stream
  kWaitForEvent,   // stream, event
  kDestroyStream,  // stream
  kDestroyEvent,   // event
  kBeginCapture,   // stream
  kEndCapture,     // stream, where the graph goes
  kDeriveGraph,    // where the new graph goes, graph
  kUpdateGraph,    // instantiated graph, graph
  kDestroyGraph,   // graph
  kLaunchGraph,    // instantiated graph, stream
  kResetDevice,
  kShareMemory,
  kUseNvshmem,
};

inline bool is_program_call_followed() { return is_order_followed.load(std::memory_order_relaxed) && !is_within_hook; }

// Follows one CUDA call from entry to return. It never calls CUDA itself, since CUPTI forbids that within a callback.
class ProgramCall {
 public:
  // With `is_per_thread`, stream 0 is the thread's own. `device` is that of the thread's context.
  void begin(Action action, std::array<void*, 2> arguments, bool is_per_thread, int device);
  void end(int result);

 private:
  [[nodiscard]] Stream stream(std::size_t argument) const;
  void end_query(int result);

  Action action_;
  std::array<void*, 2> arguments_;
  bool is_per_thread_;
  int device_;
  Frontier awaited_;
  std::uint64_t capture_;
};

}  // namespace oddrank::device
