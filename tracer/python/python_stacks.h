// Gives the recorder the Python stacks of the process's threads.
#pragma once

#include "tracer/python/frame_describer.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <ctime>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tracer/base/system_calls.h"
#include "tracer/python/unwinding.h"
#include "tracer/recorder/recorder.h"

namespace oddrank::python {

// Call sites and stack samples from the interpreter. Only adopt_main_thread needs the GIL.
class PythonStacks final : public StackSource {
 public:
  void adopt_main_thread(Recorder& recorder, unsigned long main_thread) {
    recorder_ = &recorder;
    interpreter_ = PyInterpreterState_Get();
    main_thread_ = main_thread;
  }

  // `current_pass` numbers the backward pass that the calling thread works on, and is negative outside any.
  void follow_backward_passes(int (*current_pass)()) { current_pass_ = current_pass; }

  SiteId calling_thread_site() override {
    PyThreadState* thread = Py_IsInitialized() != 0 ? PyGILState_GetThisThreadState() : nullptr;
    if (thread == nullptr) return 0;
    remember_calling_thread();
    UnwindingWatch::arm(thread);
    return site_of<OwnMemory>(thread, handled_exception(thread), caller_of_backward());
  }

  SiteId main_thread_site() override {
    for (std::size_t index = 0; PyThreadState* thread = thread_at(index); ++index) {
      if (load<ChangingMemory>(&thread->thread_id) == main_thread_) return site_of<ChangingMemory>(thread, nullptr);
    }
    return 0;
  }

  bool add_stack(std::size_t index, ThreadId& id, std::uint32_t& frames, TailBuilder& tail) override {
    PyThreadState* thread = thread_at(index);
    if (thread == nullptr) return false;
    id = system_id_of(load<ChangingMemory>(&thread->thread_id), index);
    walk<ChangingMemory>(thread, [&](CodePoint point) {
      const auto frame = sample_describer_.describe(point);
      if (frame && tail.add_frame(*frame)) ++frames;
    });
    return true;
  }

  bool holds_lock(std::size_t index) override {
    PyThreadState* thread = thread_at(index);
    return thread != nullptr && holds_gil(thread);
  }

 private:
  struct KnownThread {
    std::atomic<unsigned long> python_id;
    std::atomic<ThreadId> system_id;

    [[nodiscard]] unsigned long key() const { return python_id; }
  };

  // On a GPU, a thread of the autograd engine's runs the backward pass, and the one that asked for it waits.
  struct BackwardCaller {
    int pass = -1;
    std::uint64_t key = 0;
    std::vector<CodePoint> points;
    ThreadId announced = 0;
    std::time_t announced_at = 0;
  };

  // The stack of the thread that asked for the running backward pass, or null unless this is an autograd thread within
  // a pass. The stack is read once for each pass, since reading it takes system calls.
  const BackwardCaller* caller_of_backward() {
    static thread_local BackwardCaller* const caller = is_autograd_thread() ? new BackwardCaller : nullptr;
    int (*const current_pass)() = current_pass_;
    const int pass = caller != nullptr && current_pass != nullptr ? current_pass() : -1;
    if (pass < 0) return nullptr;
    if (std::exchange(caller->pass, pass) == pass) return caller;
    caller->key = 0;
    caller->points.clear();
    PyThreadState* thread = thread_in_backward();
    if (thread == nullptr) return caller;
    walk<ChangingMemory>(thread, [&](CodePoint point) {
      caller->key = mix_point<ChangingMemory>(caller->key, point);
      caller->points.push_back(point);
    });
    // The kWorksFor record is repeated now and then, because the log's ring may have dropped it.
    const ThreadId id = system_id_of(load<ChangingMemory>(&thread->thread_id), 0);
    const std::time_t now = std::time(nullptr);
    if (std::exchange(caller->announced, id) != id || caller->announced_at != now)
      recorder_->life(LifeStage::kWorksFor, static_cast<int>(id), "", {});
    caller->announced_at = now;
    return caller;
  }

  static bool is_autograd_thread() {
    std::array<char, 16> name{};
    return prctl(PR_GET_NAME, name.data()) == 0 && std::string_view(name.data()).starts_with("pt_autograd");
  }

  // The thread that is waiting for a backward pass, or the oldest such thread if there are several.
  [[nodiscard]] PyThreadState* thread_in_backward() const {
    const auto describer = std::make_unique_for_overwrite<FrameDescriber<ChangingMemory>>();
    PyThreadState* found = nullptr;
    for (std::size_t index = 0; PyThreadState* thread = thread_at(index); ++index) {
      Frame* frame = thread != PyGILState_GetThisThreadState() ? innermost_frame<ChangingMemory>(thread) : nullptr;
      const auto described = frame != nullptr ? describer->describe(point_of<ChangingMemory>(frame)) : std::nullopt;
      if (described && described->function == kBackwardEntry) found = thread;
    }
    return found;
  }

  // Adds a code point to a site's key. A code object's address may be reused, so its parts' addresses go in too.
  template <class Memory>
  static std::uint64_t mix_point(std::uint64_t key, CodePoint point) {
    const auto address = [](const void* object) { return reinterpret_cast<std::uintptr_t>(object); };
    return mix(key + address(load<Memory>(&point.code->co_linetable)) * 31 +
                   address(load<Memory>(&point.code->co_filename)) * 127,
               address(point.code) ^ static_cast<std::uint64_t>(point.offset) << 44);
  }

  template <class Memory>
  SiteId site_of(PyThreadState* thread, PyObject* exception, const BackwardCaller* caller = nullptr) {
    std::uint64_t key = caller != nullptr ? caller->key : 0;
    walk<Memory>(thread, [&](CodePoint point) { key = mix_point<Memory>(key, point); });
    if (key == 0) return 0;
    if (exception != nullptr) {
      key = mix(key, reinterpret_cast<std::uintptr_t>(Py_TYPE(exception)));
      walk_traceback(exception, [&](CodePoint point) { key = mix_point<OwnMemory>(key, point); });
    }
    const SiteId site = recorder_->find_site(key);
    return site != 0 ? site : define_site<Memory>(key, thread, exception, caller);
  }

  template <class Memory>
  SiteId define_site(std::uint64_t key, PyThreadState* thread, PyObject* exception, const BackwardCaller* caller) {
    std::deque<std::string> texts;
    std::vector<FrameView> frames;
    const auto keep_with = [&](auto& describer, CodePoint point) {
      UnwindingWatch::add(point.code);
      if (const auto frame = describer.describe(point)) {
        frames.push_back(
            {frame->kind, texts.emplace_back(frame->file), texts.emplace_back(frame->function), frame->position});
      }
    };
    const auto describer = std::make_unique_for_overwrite<FrameDescriber<Memory>>();
    const auto keep = [&](CodePoint point) { keep_with(*describer, point); };
    if (exception != nullptr) walk_traceback(exception, keep);
    std::ranges::reverse(frames);
    for (FrameView& frame : frames)
      frame = {FrameKind::kRaised, frame.file, Py_TYPE(exception)->tp_name, frame.position};
    walk<Memory>(thread, keep);
    if (caller != nullptr) {
      const auto outer_describer = std::make_unique_for_overwrite<FrameDescriber<ChangingMemory>>();
      for (const CodePoint point : caller->points) keep_with(*outer_describer, point);
    }
    return recorder_->define_site(key, frames);
  }

  [[nodiscard]] PyThreadState* thread_at(std::size_t index) const {
    constexpr std::size_t kMaxThreads = 4096;
    if (Py_IsInitialized() == 0 || index > kMaxThreads) return nullptr;
    PyThreadState* thread = PyInterpreterState_ThreadHead(interpreter_);
    for (; thread != nullptr && index > 0; --index) thread = load<ChangingMemory>(&thread->next);
    return thread;
  }

  // Python 3.10 does not keep the system's id of a thread, which is how calls name it.
  void remember_calling_thread() {
    static thread_local bool is_known = false;
    if (is_known) return;
    is_known = true;
    const unsigned long self = pthread_self();
    auto* entry = std::ranges::find(known_threads_, self, &KnownThread::key);
    if (entry == known_threads_.end()) entry = &known_threads_[next_known_++ % known_threads_.size()];
    entry->system_id = own_thread_id();
    entry->python_id = self;
  }

  [[nodiscard]] ThreadId system_id_of(unsigned long python_id, std::size_t index) const {
    constexpr ThreadId kNeverCommunicated = 1U << 31;
    if (python_id == main_thread_) return static_cast<ThreadId>(getpid());
    const auto* entry = std::ranges::find(known_threads_, python_id, &KnownThread::key);
    return entry != known_threads_.end() ? entry->system_id.load() : kNeverCommunicated | static_cast<ThreadId>(index);
  }

  Recorder* recorder_ = nullptr;
  PyInterpreterState* interpreter_ = nullptr;
  unsigned long main_thread_ = 0;
  std::atomic<int (*)()> current_pass_{nullptr};
  std::array<KnownThread, 256> known_threads_{};
  std::atomic<std::size_t> next_known_{0};
  FrameDescriber<ChangingMemory> sample_describer_;
};

}  // namespace oddrank::python
