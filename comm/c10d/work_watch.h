// Sees a c10d call complete, and a thread wait for it.
//
// PyTorch has no hook for Work::wait, and handing out a wrapper would change the work's type. So the
// `wait` and `isCompleted` entries in the virtual table of each class of work are redirected here.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <array>
#include <atomic>
#include <cstring>
#include <mutex>

#include "comm/c10d/context.h"
#include "tracer/hooking/loaded_objects.h"

namespace oddrank::torch_c10d {

class WorkWatch {
 public:
  static void watch(c10d::Work& work, CallId call, const CallSpec& spec, bool is_on_cpu) {
    WorkClass* work_class = class_of(work);
    if (work_class == nullptr) {
      context().recorder->note(NoteKind::kRemark, "waits for some c10d calls were not observed");
      context().recorder->done(call, Outcome::kDetached);
      return;
    }
    // A callback on a device's future would take a stream from the pool, and tell only of the enqueue.
    const bool has_future = is_on_cpu && is_collective(spec.op) && report_through_future(work, *work_class, call);
    const bool is_on_device = (spec.flags & call_flags::kOnDevice) != 0;
    context().works.bind(&work, {call, !has_future && !is_on_device, spec.peer == kAnyPeer, is_on_device});
  }

 private:
  using WaitFunction = bool (*)(c10d::Work*, std::chrono::milliseconds);

  using TestFunction = bool (*)(c10d::Work*);

  struct WorkClass {
    std::atomic<void**> table;
    WaitFunction wait;
    TestFunction is_completed;
    std::atomic<bool> lacks_future;
  };

  static inline std::array<WorkClass, 128> classes_{};

  static void** table_of(const c10d::Work& work) { return *reinterpret_cast<void** const*>(&work); }

  // In the Itanium ABI, a pointer to a virtual member holds the entry's offset, plus one on x86.
  template <class Member>
  static std::size_t entry_of(Member member) {
    std::size_t offset = 0;
    std::memcpy(&offset, &member, sizeof offset);
    return offset / sizeof(void*);
  }

  static WorkClass* find_class(void** table) {
    for (WorkClass& known : classes_) {
      if (known.table.load(std::memory_order_acquire) == table) return &known;
    }
    return nullptr;
  }

  static WorkClass* class_of(const c10d::Work& work) {
    void** table = table_of(work);
    if (WorkClass* known = find_class(table)) return known;
    static std::mutex mutex;
    const std::lock_guard guard(mutex);
    if (WorkClass* known = find_class(table)) return known;
    WorkClass* fresh = find_class(nullptr);
    if (fresh == nullptr) return nullptr;
    void** wait = table + entry_of(&c10d::Work::wait);
    void** is_completed = table + entry_of(&c10d::Work::isCompleted);
    fresh->wait = reinterpret_cast<WaitFunction>(*wait);
    fresh->is_completed = reinterpret_cast<TestFunction>(*is_completed);
    fresh->table.store(table, std::memory_order_release);
    replace_relocated_pointer(wait, reinterpret_cast<void*>(&observed_wait));
    replace_relocated_pointer(is_completed, reinterpret_cast<void*>(&observed_test));
    return fresh;
  }

  static bool report_through_future(c10d::Work& work, WorkClass& work_class, CallId call) {
    if (work_class.lacks_future.load(std::memory_order_relaxed)) return false;
    try {
      work.getFuture()->addCallback([call](c10::ivalue::Future& future) {
        context().lent.end(call);
        if (!future.hasError()) {
          context().recorder->done(call, Outcome::kCompleted);
          return;
        }
        try {
          std::rethrow_exception(future.exception_ptr());
        } catch (const std::exception& error) {
          context().recorder->failed(call, Outcome::kFailed, first_line(error));
        } catch (...) {
          context().recorder->failed(call, Outcome::kFailed, "");
        }
      });
      return true;
    } catch (const std::exception&) {
      work_class.lacks_future = true;
      return false;
    }
  }

  static bool observed_wait(c10d::Work* work, std::chrono::milliseconds timeout) {
    const WaitFunction wait = find_class(table_of(*work))->wait;
    Recorder& recorder = *context().recorder;
    context().lent.end_messages();
    const auto pending = recorder.is_recording() ? context().works.take(work) : std::nullopt;
    if (!pending) return wait(work, timeout);

    context().lent.end(pending->call);
    const bool is_timed = timeout.count() > 0;
    recorder.wait({&pending->call, 1}, is_timed ? WaitMode::kTimed : WaitMode::kAll, recorder.interpreter_site());
    bool has_completed = false;
    try {
      has_completed = wait(work, timeout);
    } catch (const std::exception& error) {
      if (pending->ends_with_wait) recorder.failed(pending->call, Outcome::kFailed, first_line(error));
      if (is_timed) context().works.bind(work, *pending);
      recorder.resume(true);
      throw;
    }
    if (pending->ends_with_wait && pending->is_wildcard && has_completed) {
      recorder.received(pending->call, Outcome::kCompleted, source_of(*work), kAnyTag);
    } else if (pending->ends_with_wait) {
      recorder.done(pending->call, has_completed ? Outcome::kCompleted : Outcome::kCancelled);
    }
    recorder.resume(false);
    return has_completed;
  }

  // A device's work is polled by PyTorch's watchdog, which says nothing about the program.
  static bool observed_test(c10d::Work* work) {
    const bool is_completed = find_class(table_of(*work))->is_completed(work);
    Recorder& recorder = *context().recorder;
    if (is_completed) context().lent.end_messages();
    const auto pending = !is_completed && recorder.is_recording() ? context().works.find(work) : std::nullopt;
    if (pending && !pending->is_on_device && recorder.is_poll_record_due()) {
      recorder.wait({&pending->call, 1}, WaitMode::kPoll, recorder.interpreter_site());
    }
    return is_completed;
  }

  static std::int32_t source_of(const c10d::Work& work) {
    try {
      return work.sourceRank();
    } catch (const std::exception&) {
      return kNoPeer;
    }
  }
};

}  // namespace oddrank::torch_c10d
