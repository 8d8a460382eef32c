// What the adapter knows about the rank that it is recording.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/Exception.h>

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "comm/c10d/lent_buffers.h"
#include "tracer/recorder/recorder.h"
#include "tracer/torch/type_names.h"

namespace oddrank::torch_c10d {

template <class Key, class Value>
class LockedMap {
 public:
  void bind(const Key& key, const Value& value) {
    const std::lock_guard guard(mutex_);
    entries_[key] = value;
  }

  std::optional<Value> find(const Key& key) {
    const std::lock_guard guard(mutex_);
    const auto found = entries_.find(key);
    return found != entries_.end() ? std::optional(found->second) : std::nullopt;
  }

  std::optional<Value> take(const Key& key) {
    const std::lock_guard guard(mutex_);
    const auto node = entries_.extract(key);
    return node ? std::optional(node.mapped()) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<Key, Value> entries_;
};

struct PendingWork {
  CallId call;
  bool ends_with_wait;  // no future reports its completion
  bool is_wildcard;
  bool is_on_device;
};

// A process group's ids. They differ if it has two backends, each of which orders its own calls.
struct GroupIds {
  GroupId on_cpu;
  GroupId on_device;
};

struct Context {
  Recorder* recorder;
  LentBuffers lent{*recorder};
  LockedMap<std::string, GroupIds> groups;
  // Keyed by address and holding no reference, which would keep the work's tensors alive.
  LockedMap<const void*, PendingWork> works;
  std::array<std::atomic<TypeId>, 256> types{};
};

inline std::atomic<Context*> current_context{nullptr};

inline Context& context() { return *current_context.load(std::memory_order_acquire); }

// Starts a new context. The old one is leaked: a callback may still use it, and after a fork its locks may be held.
inline void reset_context(Recorder& recorder) {
  recorder.buffer_guard() = nullptr;
  current_context.store(new Context{&recorder});
}

inline TypeId type_id(c10::ScalarType type) {
  std::atomic<TypeId>& id = context().types[static_cast<std::uint8_t>(type)];
  if (id.load(std::memory_order_relaxed) == 0) {
    id = context().recorder->define_basic_type(short_name(type), c10::elementSize(type));
  }
  return id;
}

// The first line of the exception's message. The backtrace is left out, since c10 would have to symbolise it.
inline std::string first_line(const std::exception& exception) {
  const auto* error = dynamic_cast<const c10::Error*>(&exception);
  const std::string_view text = error != nullptr ? error->what_without_backtrace() : exception.what();
  return std::string(text.substr(0, text.find('\n')));
}

}  // namespace oddrank::torch_c10d
