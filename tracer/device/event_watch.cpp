#include "tracer/device/event_watch.h"

#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "tracer/device/runtime.h"
#include "tracer/recorder/background_thread.h"
#include "tracer/recorder/create_once.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank::device {
namespace {

constexpr unsigned kDisableTiming = 2;
constexpr int kRelaxedCapture = 2;
constexpr useconds_t kPollIntervalUs = 5000;
constexpr std::size_t kMaxWatchedPerStream = 4096;

struct Watched {
  int device;
  void* before;
  void* after;
  CallId first;
  std::size_t calls;
  bool has_started = false;

  void report(Outcome outcome) const {
    for (CallId offset = 0; offset < calls; ++offset) the_recorder.done(first + offset, outcome);
  }
};

class Watcher {
 public:
  void allow(int device) {
    const std::lock_guard guard(lock_);
    spare_[device];
  }

  void drop(int device) {
    const std::lock_guard polling(polling_);
    const std::lock_guard guard(lock_);
    spare_.erase(device);
    std::erase_if(queues_, [&](const auto& entry) { return entry.second.empty() || entry.second[0].device == device; });
  }

  // Null if there is none to be had.
  void* take(int device) {
    {
      const std::lock_guard guard(lock_);
      const auto spare = spare_.find(device);
      if (spare == spare_.end() || has_stopped_) return nullptr;
      if (!spare->second.empty()) {
        void* event = spare->second.back();
        spare->second.pop_back();
        return event;
      }
      if (!spare_.contains(current_device())) return nullptr;
    }
    const int current = current_device();
    void* event = nullptr;
    if (current != device && runtime().set_device(device) != kSuccess) return nullptr;
    if (runtime().create_event(&event, kDisableTiming) != kSuccess) event = nullptr;
    if (current != device) runtime().set_device(current);
    return event;
  }

  void give_back(int device, void* before, void* after) {
    const std::lock_guard guard(lock_);
    const auto spare = spare_.find(device);
    for (void* event : {before, after}) {
      if (event != nullptr && spare != spare_.end()) spare->second.push_back(event);
    }
  }

  bool add(std::uint64_t stream, const Watched& launch) {
    std::call_once(has_thread_, [&] { start(); });
    const std::lock_guard guard(lock_);
    std::deque<Watched>& queue = queues_[stream];
    if (queue.size() == kMaxWatchedPerStream) return false;
    queue.push_back(launch);
    return true;
  }

 private:
  void start();

  [[noreturn]] void run() {
    is_within_hook = true;
    // Otherwise a query here would invalidate a capture on any other thread.
    int mode = kRelaxedCapture;
    if (runtime().exchange_capture_mode != nullptr) runtime().exchange_capture_mode(&mode);
    for (;; usleep(kPollIntervalUs)) {
      const std::lock_guard polling(polling_);
      for (std::deque<Watched>* queue : busy_queues()) {
        while (poll_oldest(*queue)) {
        }
      }
    }
  }

  std::vector<std::deque<Watched>*> busy_queues() {
    const std::lock_guard guard(lock_);
    std::erase_if(queues_, [&](const auto& entry) { return has_stopped_ || entry.second.empty(); });
    std::vector<std::deque<Watched>*> queues;
    queues.reserve(queues_.size());
    for (auto& [stream, queue] : queues_) queues.push_back(&queue);
    return queues;
  }

  // Returns whether it is over. No lock that the program's threads take is held while CUDA is asked.
  bool poll_oldest(std::deque<Watched>& queue) {
    std::unique_lock guard(lock_);
    if (queue.empty()) return false;
    Watched& launch = queue.front();
    guard.unlock();
    if (std::exchange(polled_device_, launch.device) != launch.device) runtime().set_device(launch.device);
    const int state = runtime().query_event(launch.after);
    if (state == kNotReady) {
      if (!launch.has_started && runtime().query_event(launch.before) == kSuccess) {
        launch.has_started = true;
        launch.report(Outcome::kStarted);
      }
      return false;
    }
    launch.report(state == kSuccess ? Outcome::kCompleted : Outcome::kDetached);
    if (state == kSuccess) give_back(launch.device, launch.before, launch.after);
    guard.lock();
    queue.pop_front();
    return true;
  }

  SpinLock lock_;
  std::mutex polling_;
  std::once_flag has_thread_;
  std::map<int, std::vector<void*>> spare_;
  std::map<std::uint64_t, std::deque<Watched>> queues_;
  int polled_device_ = kUnknownDevice;
  pid_t owner_ = getpid();
  bool has_stopped_ = false;
};

Watcher& watcher() {
  static constinit std::atomic<Watcher*> instance{nullptr};
  return create_once(instance);
}

void Watcher::start() {
  // Registered after the runtime's own handler, so it runs before the runtime is torn down.
  std::atexit([] {
    Watcher& self = watcher();
    if (self.owner_ != getpid()) return;
    const std::lock_guard polling(self.polling_);
    const std::lock_guard guard(self.lock_);
    self.has_stopped_ = true;
  });
  start_background_thread(
      "oddrank-events", [](void*) -> void* { watcher().run(); }, nullptr);
}

bool record(void* event, Stream stream) {
  return event != nullptr && runtime().record_event(event, const_cast<void*>(stream.handle)) == kSuccess;
}

}  // namespace

void EventBracket::open(Stream stream) {
  // Which device a default stream belongs to depends on the thread's current one.
  if (!runtime().has_events() || (Stream::is_default(stream.handle) && current_device() != stream.device)) return;
  const HookScope scope;
  stream_ = stream;
  before_ = watcher().take(stream.device);
  after_ = before_ != nullptr ? watcher().take(stream.device) : nullptr;
  if (after_ == nullptr || !record(before_, stream)) give_back();
}

bool EventBracket::close(CallId first, std::size_t calls) {
  const HookScope scope;
  if (first == 0 || !record(after_, stream_) ||
      !watcher().add(stream_.key(), {stream_.device, before_, after_, first, calls})) {
    return false;
  }
  before_ = after_ = nullptr;
  return true;
}

void EventBracket::give_back() {
  watcher().give_back(stream_.device, std::exchange(before_, nullptr), std::exchange(after_, nullptr));
}

void allow_events_on(int device) {
  if (device != kUnknownDevice) watcher().allow(device);
}

void drop_events_on(int device) { watcher().drop(device); }

}  // namespace oddrank::device
