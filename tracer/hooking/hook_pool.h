// Hands out hooks of one signature, each bound to one definition of one function, so that every caller reaches the copy
// of a library that it would have reached without oddrank.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "tracer/base/spin_lock.h"
#include "tracer/hooking/imports.h"

namespace oddrank {

struct Binding {
  std::size_t entry = 0;  // the function's index in its family's table
  Import import{};
  std::atomic<void*> known_target{nullptr};

  // The function that the hook forwards to, or null if nothing defines it.
  void* target() {
    void* function = known_target.load(std::memory_order_acquire);
    if (function == nullptr) [[unlikely]] {
      known_target.store(function = resolve(import), std::memory_order_release);
    }
    return function;
  }
};

template <auto kHandler, std::size_t kSize>
class HookPool;

// The handler gets the binding and the caller's return address before the call's own arguments.
template <class Result, class... Arguments, Result (*kHandler)(Binding&, const void*, Arguments...), std::size_t kSize>
class HookPool<kHandler, kSize> {
 public:
  // Null if the pool is used up.
  static void* hook_for(std::size_t entry, const Import& import) {
    static constexpr auto kHooks = list_hooks(std::make_index_sequence<kSize>());
    const std::lock_guard guard(lock_);
    std::size_t index = 0;
    while (index < used_ && !serves(bindings_[index], entry, import)) ++index;
    if (index == kSize) return nullptr;
    // A lazy import at a known address belongs to a binary that has been loaded again, so its binding is renewed.
    if (index == used_ || import.target == nullptr) {
      bindings_[index].entry = entry;
      bindings_[index].import = import;
      bindings_[index].known_target = import.target;
    }
    used_ = std::max(used_, index + 1);
    return reinterpret_cast<void*>(kHooks[index]);
  }

 private:
  static bool serves(const Binding& binding, std::size_t entry, const Import& import) {
    return binding.entry == entry && binding.import.target == import.target &&
           (import.target != nullptr || binding.import.slot == import.slot);
  }

  template <std::size_t kIndex>
  static Result hook(Arguments... arguments) {
    return kHandler(bindings_[kIndex], __builtin_return_address(0), arguments...);
  }

  template <std::size_t... kIndices>
  static constexpr std::array<Result (*)(Arguments...), kSize> list_hooks(std::index_sequence<kIndices...> /*all*/) {
    return {&hook<kIndices>...};
  }

  static inline constinit SpinLock lock_;
  static inline constinit std::array<Binding, kSize> bindings_{};
  static inline constinit std::size_t used_ = 0;
};

// The index of the function with this name in the table, or the table's size if there is none. It avoids strcmp, which
// sanitizers cannot serve as early as this may run. Nearly all names differ in their first letters anyway.
template <class Table>
std::size_t index_in(const Table& functions, const char* name) {
  const auto is_named = [&](const char* known) {
    for (const char* letter = name; *letter == *known; ++letter, ++known) {
      if (*known == '\0') return true;
    }
    return false;
  };
  std::size_t index = 0;
  while (index < functions.size() && !is_named(functions[index].name)) ++index;
  return index;
}

}  // namespace oddrank
