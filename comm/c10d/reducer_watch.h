// Sees DistributedDataParallel wait for its buckets.
//
// The reducer waits on futures, which offer no hook, in a callback at the end of the backward pass.
// Callbacks run in the order queued, so ours can bracket it: one queued with the first bucket runs
// before the reducer's, and queues another that runs after.
#pragma once

#include <dlfcn.h>
#include <torch/csrc/autograd/engine.h>
#include <unwind.h>

#include <memory>
#include <utility>
#include <vector>

#include "comm/c10d/context.h"

namespace oddrank::torch_c10d {

class ReducerWatch {
 public:
  static void watch(CallId call) {
    const int pass = torch::autograd::get_current_graph_task_id();
    if (pass < 0 || !is_called_by_reducer()) return;
    static thread_local std::weak_ptr<Buckets> latest;
    std::shared_ptr<Buckets> buckets = latest.lock();
    if (!buckets || buckets->pass != pass || buckets->is_waiting) {
      latest = buckets = std::make_shared<Buckets>(pass);
      queue([buckets] {
        buckets->begin_wait();
        queue([buckets] { buckets->end_wait(false); });
      });
    }
    buckets->calls.push_back(call);
  }

 private:
  struct Buckets {
    explicit Buckets(int backward_pass) : pass(backward_pass) {}
    Buckets(const Buckets&) = delete;
    Buckets& operator=(const Buckets&) = delete;
    // If the reducer throws, the later callback is dropped without being run.
    ~Buckets() { end_wait(true); }

    void begin_wait() {
      is_waiting = true;
      context().recorder->wait(calls, WaitMode::kAll, context().recorder->interpreter_site());
    }

    void end_wait(bool has_failed) {
      if (std::exchange(is_waiting, false)) context().recorder->resume(has_failed);
    }

    int pass;
    std::vector<CallId> calls;
    bool is_waiting = false;
  };

  static void queue(std::function<void()> callback) {
    torch::autograd::Engine::get_default_engine().queue_callback(std::move(callback));
  }

  // Other code that reduces during backward may wait much later, so it must not be taken for the reducer.
  static bool is_called_by_reducer() {
    static const auto reducer_hook = find_reducer_hook();
    struct Search {
      int frames_left = 64;
      bool is_found = false;
    } search;
    const auto visit = [](_Unwind_Context* frame, void* data) {
      auto& state = *static_cast<Search*>(data);
      state.is_found = _Unwind_GetRegionStart(frame) == reducer_hook;
      return state.is_found || --state.frames_left == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
    };
    if (reducer_hook != 0) _Unwind_Backtrace(visit, &search);
    return search.is_found;
  }

  static std::uintptr_t find_reducer_hook() {
    return reinterpret_cast<std::uintptr_t>(dlsym(RTLD_DEFAULT, "_ZN4c10d7Reducer13autograd_hookEm"));
  }
};

}  // namespace oddrank::torch_c10d
