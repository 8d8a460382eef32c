// libnccl: ranks meet in a mapped file in the current folder. No data moves, but calls block as NCCL's do.
#pragma once

#include <nccl.h>

#include <array>
#include <atomic>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/standins/device.h"

namespace standin {

inline constexpr int kMaxRanks = 16;

struct Post {
  std::uint64_t what;
  std::uint64_t value;
};

// One rank's calls that others wait for. A rank is never more than a few ahead.
struct Board {
  std::atomic<std::uint64_t> posted;
  std::array<Post, 16> posts;

  void add(Post post) {
    posts[posted % posts.size()] = post;
    ++posted;
  }
  [[nodiscard]] const Post& at(std::uint64_t number) const { return posts[number % posts.size()]; }
};

struct Shared {
  std::array<Board, kMaxRanks> on_host;
  std::array<Board, kMaxRanks> on_device;
  std::array<std::array<Board, kMaxRanks>, kMaxRanks> sent;
  std::array<std::array<std::atomic<std::uint64_t>, kMaxRanks>, kMaxRanks> received;
};

// What the profiler plugin has been told of a call.
struct Profiled {
  void* call = nullptr;
  void* task = nullptr;
};

struct Task {
  const char* function;
  std::uint64_t bytes;
  int peer;
  ncclComm_t communicator;
  cudaStream_t stream;
  Profiled profiled;

  [[nodiscard]] bool is(std::string_view name) const { return function == name; }
  [[nodiscard]] bool is_message() const { return is("Send") || is("Recv"); }
};

// Runs it at the end of the group, beside the others; in the background, if the communicator does not block.
ncclResult_t run_job(ncclComm_t owner, std::function<ncclResult_t()> job);
// False if the communicator was aborted first.
bool wait_until(ncclComm_t communicator, const std::function<bool()>& is_done);

void load_plugin(ncclComm_t communicator);
void unload_plugin(ncclComm_t communicator);
void profile_call(Task& task, bool is_captured);
void profile_task(Task& task);
// Returns what to call when the task has finished.
std::function<void()> profile_kernel(const Task& task);

}  // namespace standin

struct ncclComm {
  std::string name;
  int size;
  int rank;
  int device;
  bool is_blocking;
  standin::Shared* shared = nullptr;
  std::atomic<ncclResult_t> state{ncclSuccess};
  std::atomic<bool> is_aborted{false};
  std::atomic<int> running{0};
  CUevent last_launch = nullptr;
  int children = 0;
  bool is_connected = false;
  void* plugin_context = nullptr;
};
