// Loads a profiler plugin as NCCL does, and tells it of calls, tasks and channels in NCCL's order.
#include <dlfcn.h>

#include <cstdlib>
#include <mutex>

#include "comm/nccl/plugin_abi.h"
#include "tests/standins/nccl_state.h"

namespace standin {
namespace {

namespace profiler = oddrank::nccl::profiler;

constexpr std::uint8_t kChannels = 2;

const profiler::Plugin* plugin = nullptr;
int mask = 0;

const profiler::Plugin* find_plugin() {
  const char* name = std::getenv("NCCL_PROFILER_PLUGIN");
  void* library = dlopen(name != nullptr ? name : "libnccl-profiler.so", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr || dlsym(library, "ncclProfiler_v6") != nullptr) return nullptr;
  return static_cast<profiler::Plugin*>(dlsym(library, "ncclProfiler_v5"));
}

void* start(const Task& task, profiler::Event event) {
  void* handle = nullptr;
  event.rank = task.communicator->rank;
  if ((mask & profiler::kKernelChannel) != 0) plugin->start_event(task.communicator->plugin_context, &handle, &event);
  return handle;
}

void stop(void* handle) {
  if (handle != nullptr) plugin->stop_event(handle);
}

}  // namespace

void load_plugin(ncclComm_t communicator) {
  static std::mutex mutex;
  const std::lock_guard guard(mutex);
  if (plugin == nullptr) plugin = find_plugin();
  if (plugin != nullptr)
    plugin->init(&communicator->plugin_context, 0, &mask, "", 1, communicator->size, communicator->rank, nullptr);
}

void unload_plugin(ncclComm_t communicator) {
  if (plugin != nullptr) plugin->finalize(communicator->plugin_context);
}

void profile_call(Task& task, bool is_captured) {
  profiler::Event event{task.is_message() ? profiler::kMessageCall : profiler::kCollectiveCall};
  if (task.is_message()) {
    event.message_call = {task.function, task.bytes, "ncclInt8", task.stream, is_captured};
  } else {
    event.collective_call = {task.function, task.bytes, "ncclInt8", task.peer, task.stream, is_captured};
  }
  stop(task.profiled.call = start(task, event));
}

void profile_task(Task& task) {
  profiler::Event event{task.is_message() ? profiler::kMessage : profiler::kCollective, task.profiled.call};
  if (task.is_message()) {
    event.message = {task.function, nullptr, "ncclInt8", task.bytes, task.peer, kChannels};
  } else {
    event.collective = {0, task.function, nullptr, nullptr, task.bytes, task.peer, "ncclInt8", kChannels};
  }
  stop(task.profiled.task = start(task, event));
}

std::function<void()> profile_kernel(const Task& task) {
  std::array<void*, kChannels> channels{};
  const bool is_local_copy = task.is_message() && task.peer == task.communicator->rank;
  for (void*& channel : channels)
    channel = is_local_copy ? nullptr : start(task, {profiler::kKernelChannel, task.profiled.task});
  return [channels] {
    for (void* channel : channels) stop(channel);
  };
}

}  // namespace standin
