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

#include "tracer/recorder/recorder.h"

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

struct Context {
  Recorder* recorder;
  LockedMap<std::string, GroupId> groups;
  // Keyed by address and holding no reference, which would keep the work's tensors alive.
  LockedMap<const void*, PendingWork> works;
  std::array<std::atomic<TypeId>, 256> types{};
};

inline std::atomic<Context*> current_context{nullptr};

inline Context& context() { return *current_context.load(std::memory_order_acquire); }

// The old one is abandoned: a callback may still use it, and after a fork its locks may be held.
inline void reset_context(Recorder& recorder) { current_context.store(new Context{&recorder}); }

// As DebugMode writes them.
inline std::string short_name(c10::ScalarType type) {
  switch (type) {
    case c10::ScalarType::Byte: return "u8";
    case c10::ScalarType::Char: return "i8";
    case c10::ScalarType::Short: return "i16";
    case c10::ScalarType::Int: return "i32";
    case c10::ScalarType::Long: return "i64";
    case c10::ScalarType::UInt16: return "u16";
    case c10::ScalarType::UInt32: return "u32";
    case c10::ScalarType::UInt64: return "u64";
    case c10::ScalarType::Half: return "f16";
    case c10::ScalarType::BFloat16: return "bf16";
    case c10::ScalarType::Float: return "f32";
    case c10::ScalarType::Double: return "f64";
    case c10::ScalarType::ComplexFloat: return "c64";
    case c10::ScalarType::ComplexDouble: return "c128";
    case c10::ScalarType::Bool: return "b8";
    default: return c10::toString(type);
  }
}

inline TypeId type_id(c10::ScalarType type) {
  std::atomic<TypeId>& id = context().types[static_cast<std::uint8_t>(type)];
  if (id.load(std::memory_order_relaxed) == 0) {
    id = context().recorder->define_basic_type(short_name(type), c10::elementSize(type));
  }
  return id;
}

// Without the backtrace, which c10 would first have to symbolise.
inline std::string first_line(const std::exception& exception) {
  const auto* error = dynamic_cast<const c10::Error*>(&exception);
  const std::string_view text = error != nullptr ? error->what_without_backtrace() : exception.what();
  return std::string(text.substr(0, text.find('\n')));
}

}  // namespace oddrank::torch_c10d
