// Describes an intercepted NCCL call to its handler.
#pragma once

#include <span>
#include <string>

#include "comm/nccl/abi.h"
#include "tracer/recorder/process_recorder.h"
#include "tracer/recorder/thread_state.h"

namespace oddrank::nccl {

// One call of the program's, on its way to whichever copy of NCCL it was meant for.
struct Invocation {
  static constexpr std::size_t kMaxArguments = 11;

  const Word* arguments;  // without the unique id, if that is passed by value
  Result (*forwarder)(const Invocation&);
  void* function;
  const void* return_address;
  const UniqueId* id = nullptr;

  [[nodiscard]] Result forward() const { return forwarder(*this); }
  [[nodiscard]] int integer(std::size_t index) const { return static_cast<int>(arguments[index]); }
  template <class T = void>
  [[nodiscard]] T* pointer(std::size_t index) const {
    return reinterpret_cast<T*>(arguments[index]);
  }

  // The call's site. Beneath a c10d call, the site of that call is reused, since it is known already.
  [[nodiscard]] SiteId site(const ThreadState& thread = this_thread()) const {
    return thread.served_call != 0 ? thread.served_site : the_recorder.hook_site(return_address, this);
  }

  // Another function of the same library, or null.
  template <class Function>
  [[nodiscard]] Function* sibling(const char* name) const {
    return reinterpret_cast<Function*>(find_sibling(name));
  }
  [[nodiscard]] void* find_sibling(const char* name) const;

  // Ends a call that NCCL has answered with an error.
  void record_error(CallId call, Result result, bool may_be_refusal) const;
};

}  // namespace oddrank::nccl
