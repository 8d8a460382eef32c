// The ways to make a communicator.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "comm/nccl/handlers.h"
#include "comm/nccl/open_group.h"
#include "cuda/streams/driver.h"
#include "tracer/base/process_info.h"

namespace oddrank::nccl {
namespace {

std::uint64_t hash_of(const UniqueId& id) { return mix(0, {id.bytes.data(), id.bytes.size()}); }

std::string name_for(std::uint64_t key) {
  std::array<char, 16> name{};
  std::snprintf(name.data(), name.size(), "nccl-%04x", static_cast<unsigned>(key >> 48));
  return name.data();
}

// Makes a communicator's key from its unique id. With NCCL_COMM_ID every id is the same, so uses are counted, and for
// each member apart, since a process may be several members.
std::uint64_t key_of(const UniqueId& id, int size, int index) {
  static constinit SpinLock lock;
  static auto& uses = *new std::map<std::pair<std::uint64_t, int>, std::uint64_t>;
  const bool is_shared = std::getenv("NCCL_COMM_ID") != nullptr;
  const std::uint64_t hash = mix(hash_of(id), static_cast<std::uint64_t>(is_shared ? size : 0));
  const std::lock_guard guard(lock);
  return mix(hash, is_shared ? uses[{hash, index}]++ : 0);
}

bool is_possible(const Handle* slot, int size, int index) {
  return slot != nullptr && index >= 0 && index < size && static_cast<std::uint32_t>(size) <= kMaxWorldSize;
}

Communicator& create(std::uint64_t key, std::string name, int size, int index, int device) {
  return *new Communicator{.key = key, .name = std::move(name), .size = size, .index = index, .device = device};
}

Result join(const Invocation& call, Op op, Communicator& communicator, Handle* slot, Communicator* parent = nullptr) {
  introduce(call, communicator);
  return run_on_host(call, op, communicator, {parent != nullptr ? parent : &communicator, &communicator, slot});
}

Result init(const Invocation& call, const UniqueId* id, int size, int index) {
  auto* slot = call.pointer<Handle>(0);
  if (id == nullptr || !is_possible(slot, size, index)) return call.forward();
  const std::uint64_t key = key_of(*id, size, index);
  Communicator& communicator = create(key, name_for(key), size, index, device::chosen_device());
  communicator.may_define_world = true;
  return join(call, Op::kInitGroup, communicator, slot);
}

// `kind` tells apart children that not all members of the parent create.
Communicator& create_child(Communicator& parent, std::uint64_t kind, const std::string& suffix) {
  const std::uint32_t ordinal = ++parent.children[kind];
  return create(mix(mix(mix(parent.key, kind), ordinal), suffix),
                parent.name + "/" + suffix + "." + std::to_string(ordinal), 0, 0, parent.device);
}

}  // namespace

Result init_rank(const Invocation& call) { return init(call, call.id, call.integer(1), call.integer(2)); }

Result init_scalable(const Invocation& call) {
  return init(call, call.integer(3) > 0 ? call.pointer<UniqueId>(4) : nullptr, call.integer(1), call.integer(2));
}

Result init_all(const Invocation& call) {
  static constinit std::atomic<std::uint64_t> count{0};
  const Result result = call.forward();
  if (!is_accepted(result)) return result;
  const std::uint64_t key = mix(mix(mix(0, own_host_name().data()), static_cast<std::uint64_t>(getpid())), ++count);
  const int size = call.integer(1);
  const int* devices = call.pointer<int>(2);
  for (int index = 0; index < size; ++index) {
    Communicator& communicator = create(key, name_for(key), size, index, devices != nullptr ? devices[index] : index);
    introduce(call, communicator);
    expect_handle(call.pointer<Handle>(0) + index, communicator);
    const CallId id = the_recorder.call({.op = Op::kInitGroup, .group = communicator.group, .site = call.site()});
    end_on_host(call, {id, &communicator, &communicator}, kSuccess);
  }
  return result;
}

Result split(const Invocation& call) {
  Communicator* parent = find_communicator(call, call.pointer(0));
  auto* slot = call.pointer<Handle>(3);
  if (parent == nullptr || slot == nullptr) return call.forward();
  const std::uint64_t kind = mix(0, "split");
  const int color = call.integer(1);
  Communicator& child = create_child(*parent, kind, "color" + std::to_string(color));
  const Result result =
      run_on_host(call, Op::kSplitGroup, *parent, {parent, color != kNoColor ? &child : nullptr, slot});
  if (is_refusal(result)) --parent->children[kind];
  return result;
}

Result shrink(const Invocation& call) {
  Communicator* parent = find_communicator(call, call.pointer(0));
  const int* list = call.pointer<int>(1);
  auto* slot = call.pointer<Handle>(3);
  if (parent == nullptr || list == nullptr || call.integer(2) <= 0) return call.forward();
  std::vector<int> excluded(list, list + call.integer(2));
  std::ranges::sort(excluded);
  const int size = parent->size - call.integer(2);
  const int index =
      parent->index - static_cast<int>(std::ranges::lower_bound(excluded, parent->index) - excluded.begin());
  if (!is_possible(slot, size, index) || std::ranges::binary_search(excluded, parent->index)) return call.forward();

  if ((call.integer(5) & kShrinkAbort) != 0) {
    the_recorder.append(format::Lane::kCommunication, format::Abandon{parent->group, call.site()});
  }
  std::uint64_t kind = mix(0, "shrink");
  for (const int member : excluded) kind = mix(kind, static_cast<std::uint64_t>(member));
  Communicator& child = create_child(*parent, kind, "without" + std::to_string(excluded.front()));
  child.size = size;
  child.index = index;
  // Until the handle is written, it is the parent that the program polls.
  return join(call, Op::kShrinkGroup, child, slot, parent);
}

Result get_growth_id(const Invocation& call) {
  const Result result = call.forward();
  Communicator* parent = result == kSuccess ? find_communicator(call, call.pointer(0)) : nullptr;
  if (parent != nullptr) parent->growth_id = hash_of(*call.pointer<UniqueId>(1));
  return result;
}

// Newcomers know only the id, and most members only the parent. The member that made the id links the two.
Result grow(const Invocation& call) {
  const int size = call.integer(1);
  const auto* id = call.pointer<UniqueId>(2);
  auto* slot = call.pointer<Handle>(4);
  if (call.pointer(0) == nullptr) {
    if (id == nullptr || !is_possible(slot, size, call.integer(3))) return call.forward();
    const std::uint64_t key = hash_of(*id);
    return join(call, Op::kGrowGroup, create(key, name_for(key), size, call.integer(3), device::chosen_device()), slot);
  }
  Communicator* parent = find_communicator(call, call.pointer(0));
  if (parent == nullptr || size <= parent->size || !is_possible(slot, size, parent->index)) return call.forward();
  Communicator& child = create_child(*parent, mix(0, "grow"), "grown");
  child.alias = std::exchange(parent->growth_id, 0);
  child.size = size;
  child.index = parent->index;
  return join(call, Op::kGrowGroup, child, slot);
}

}  // namespace oddrank::nccl
