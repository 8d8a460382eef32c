#include "comm/nccl/communicators.h"

#include <sys/uio.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "comm/nccl/settings.h"
#include "cuda/streams/activity_status.h"
#include "cuda/streams/driver.h"
#include "cuda/streams/event_watch.h"
#include "tracer/base/launcher_variables.h"
#include "tracer/recorder/create_once.h"

namespace oddrank::nccl {
namespace {

struct Registry {
  std::recursive_mutex mutex;
  std::unordered_map<Handle, Communicator*> known;
  std::vector<std::pair<Handle*, Communicator*>> expected;
  std::uint64_t world_key = 0;
};

constinit std::atomic<Registry*> the_registry{nullptr};
constinit std::atomic<std::uint64_t> generation{1};

Registry& registry() { return create_once(the_registry); }

struct Lookup {
  Handle handle;
  Communicator* communicator;
  std::uint64_t generation;
};

__thread std::array<Lookup, 8> recent_lookups __attribute__((tls_model("initial-exec")));

bool join_as_launched(const char* rank, const char* size, const std::string& job, std::uint32_t flags) {
  return rank != nullptr && size != nullptr && the_recorder.join({std::atoi(rank), std::atoi(size), job, flags});
}

void become_rank(const Communicator& communicator) {
  constexpr std::uint32_t kFlags = identity_flags::kJoined | identity_flags::kThreaded;
  const bool is_numbered =
      the_recorder.add_flags(kFlags) ||
      join_as_launched(mpi_rank_variable(), mpi_size_variable(), mpi_job_name(), kFlags) ||
      join_as_launched(std::getenv("RANK"), std::getenv("WORLD_SIZE"), torchrun_job_name(), kFlags);
  if (!is_numbered && communicator.may_define_world) {
    the_recorder.join({communicator.index, communicator.size, communicator.name, kFlags});
    registry().world_key = communicator.key;
  } else if (!is_numbered) {
    the_recorder.join({0, 1, communicator.name, kFlags});
  }
  the_recorder.watch_signals();
}

// Either of these variables turns off NCCL's own check for ranks on one device.
bool may_share_device() {
  const char* sharing = std::getenv("NCCL_MULTI_RANK_GPU_ENABLE");
  return std::getenv("NCCL_HOSTID") != nullptr || (sharing != nullptr && std::atoi(sharing) != 0);
}

// Reads a handle without risking a fault, since the program may have freed the variable that holds it.
Handle read_safely(Handle* slot) {
  Handle handle = nullptr;
  const iovec local{&handle, sizeof handle};
  const iovec remote{slot, sizeof handle};
  const int saved_errno = errno;
  const bool is_forbidden = process_vm_readv(getpid(), &local, 1, &remote, 1, 0) < 0 && errno != EFAULT;
  errno = saved_errno;
  return is_forbidden ? __atomic_load_n(slot, __ATOMIC_ACQUIRE) : handle;
}

// Asking a communicator that is not ready for its size would put it into an error state.
bool learn_place(const Invocation& call, Handle handle, Communicator& communicator) {
  auto* get_state = call.sibling<Result(Handle, Result*)>("ncclCommGetAsyncError");
  auto* get_size = call.sibling<Result(Handle, int*)>("ncclCommCount");
  auto* get_index = call.sibling<Result(Handle, int*)>("ncclCommUserRank");
  Result state = kInProgress;
  if (get_state == nullptr || get_size == nullptr || get_index == nullptr || get_state(handle, &state) != kSuccess ||
      state != kSuccess || get_index(handle, &communicator.index) != kSuccess ||
      get_size(handle, &communicator.size) != kSuccess) {
    return false;
  }
  introduce(call, communicator);
  the_recorder.done(the_recorder.call({.op = Op::kInitGroup, .group = communicator.group, .site = call.site()}),
                    Outcome::kCompleted);
  return true;
}

void bind(Handle handle, Communicator& communicator) {
  // By now the driver has started, and has loaded the CUPTI client if it was going to.
  device::note_unrecorded_activity();
  registry().known[handle] = &communicator;
  communicator.handle = handle;
  ++generation;
}

[[gnu::noinline]] Communicator* look_up(const Invocation& call, Handle handle, Lookup& cached) {
  Registry& all = registry();
  const std::lock_guard guard(all.mutex);
  // Only a handle that the program itself passes is trusted enough to be asked anything.
  for (auto entry = all.expected.begin(); !all.known.contains(handle) && entry != all.expected.end(); ++entry) {
    if (handle == nullptr || read_safely(entry->first) != handle) continue;
    bind(handle, *entry->second);
    all.expected.erase(entry);
    break;
  }
  const auto found = all.known.find(handle);
  if (found == all.known.end()) return nullptr;
  Communicator& communicator = *found->second;
  if (communicator.size == 0 && !learn_place(call, handle, communicator)) return nullptr;
  cached = {handle, &communicator, generation.load()};
  return &communicator;
}

}  // namespace

void introduce(const Invocation& call, Communicator& communicator) {
  const std::lock_guard guard(registry().mutex);
  become_rank(communicator);
  record_settings(call);
  device::is_order_followed = true;
  if (!communicator.keeps_events.exchange(true)) device::keep_events_on(communicator.device);
  const auto flags =
      static_cast<std::uint16_t>((communicator.key == registry().world_key ? membership_flags::kDefinesWorld : 0) |
                                 (may_share_device() ? membership_flags::kMayShareDevice : 0));
  communicator.group = the_recorder.define_membership({.key = communicator.key,
                                                       .alias = communicator.alias,
                                                       .size = static_cast<std::uint32_t>(communicator.size),
                                                       .index = static_cast<std::uint32_t>(communicator.index),
                                                       .device = static_cast<std::int16_t>(communicator.device),
                                                       .flags = flags},
                                                      communicator.name, device::identify(communicator.device));
  for (std::size_t type = 0; type < kTypes.size(); ++type) {
    communicator.types[type] = the_recorder.define_basic_type(kTypes[type].name, kTypes[type].bytes);
  }
}

void retire(Communicator& communicator) {
  communicator.pending_launch.give_up();
  if (communicator.keeps_events.exchange(false)) device::release_events_on(communicator.device);
}

bool is_in_progress(const Invocation& call, const Communicator& communicator) {
  auto* get_state = call.sibling<Result(Handle, Result*)>("ncclCommGetAsyncError");
  Result state = kSuccess;
  return communicator.handle != nullptr && get_state != nullptr && get_state(communicator.handle, &state) == kSuccess &&
         state == kInProgress;
}

void expect_handle(Handle* slot, Communicator& communicator) {
  const std::lock_guard guard(registry().mutex);
  std::erase_if(registry().expected, [&](const auto& entry) { return entry.first == slot; });
  registry().expected.emplace_back(slot, &communicator);
}

void stop_expecting(const Communicator& communicator) {
  const std::lock_guard guard(registry().mutex);
  std::erase_if(registry().expected, [&](const auto& entry) { return entry.second == &communicator; });
}

void collect_handle(const Invocation& call, const Communicator& communicator) {
  Registry& all = registry();
  const std::lock_guard guard(all.mutex);
  std::erase_if(all.expected, [&](const auto& entry) {
    const Handle handle = entry.second == &communicator ? read_safely(entry.first) : nullptr;
    if (handle == nullptr) return false;
    bind(handle, *entry.second);
    if (entry.second->size == 0) learn_place(call, handle, *entry.second);
    return true;
  });
}

Communicator* find_communicator(const Invocation& call, Handle handle) {
  Lookup& cached = recent_lookups[reinterpret_cast<std::uintptr_t>(handle) * 0x9E3779B97F4A7C15ULL >> 61];
  const bool is_current = cached.handle == handle && cached.generation == generation.load(std::memory_order_acquire);
  return is_current ? cached.communicator : look_up(call, handle, cached);
}

void forget_handle(Handle handle) {
  const std::lock_guard guard(registry().mutex);
  registry().known.erase(handle);
  ++generation;
}

}  // namespace oddrank::nccl
