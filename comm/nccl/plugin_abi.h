// The layout of version 5 of NCCL's profiler interface, for which NCCL installs no header.
#pragma once

#include "comm/nccl/abi.h"

namespace oddrank::nccl::profiler {

inline constexpr std::uint64_t kCollective = 1U << 1;
inline constexpr std::uint64_t kMessage = 1U << 2;
inline constexpr std::uint64_t kKernelChannel = 1U << 6;
inline constexpr std::uint64_t kCollectiveCall = 1U << 9;
inline constexpr std::uint64_t kMessageCall = 1U << 10;

struct CollectiveCall {
  const char* function;
  std::size_t count;
  const char* type;
  int root;
  void* stream;
  bool is_captured;
};

struct MessageCall {
  const char* function;
  std::size_t count;
  const char* type;
  void* stream;
  bool is_captured;
};

struct Collective {
  std::uint64_t sequence;
  const char* function;
  const void* input;
  void* output;
  std::size_t count;
  int root;
  const char* type;
  std::uint8_t channels;
};

struct Message {
  const char* function;
  void* buffer;
  const char* type;
  std::size_t count;
  int peer;
  std::uint8_t channels;
};

struct Event {
  std::uint64_t type;
  void* parent;
  int rank;
  union {
    CollectiveCall collective_call;
    MessageCall message_call;
    Collective collective;
    Message message;
  };
};

struct Plugin {
  const char* name;
  Result (*init)(void** context, std::uint64_t id, int* mask, const char* name, int nodes, int size, int rank,
                 void* log);
  Result (*start_event)(void* context, void** handle, Event* event);
  Result (*stop_event)(void* handle);
  Result (*record_state)(void* handle, int state, void* arguments);
  Result (*finalize)(void* context);
};

}  // namespace oddrank::nccl::profiler
