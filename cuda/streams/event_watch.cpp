#include "cuda/streams/event_watch.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>
#include <utility>

#include "cuda/streams/driver.h"
#include "tracer/recorder/background_thread.h"
#include "tracer/recorder/create_once.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank::device {
namespace {

constexpr useconds_t kPollIntervalUs = kDevicePollInterval / 1000;
constexpr std::size_t kMaxWatchedPerStream = 4096;

struct Watched {
  std::vector<void*> events;  // the last lies behind the launch
  CallId first;
  std::size_t calls;
  std::shared_ptr<LateEvent> late;
  bool has_started = false;

  void report(Outcome outcome) const {
    for (CallId offset = 0; offset < calls; ++offset) the_recorder.done(first + offset, outcome);
  }
};

// Relaxes this thread's capture mode, since a query would otherwise invalidate a capture on any other thread.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { driver().exchange_capture_mode(&mode_); }

 private:
  int mode_ = kRelaxedCapture;
};

// Polls the launches' events. It never calls CUDA while it holds a lock that the program's launches take.
class Watcher {
 public:
  void keep(int device) {
    const std::lock_guard guard(lock_);
    ++devices_[device].communicators;
  }

  void release(int number) {
    const std::lock_guard polling(polling_);
    std::unique_lock guard(lock_);
    const auto entry = devices_.find(number);
    if (has_stopped_ || entry == devices_.end() || --entry->second.communicators > 0) return;
    auto owned = devices_.extract(entry);
    guard.unlock();
    Device& device = owned.mapped();
    if (device.context == nullptr) return;
    poll(device);
    for (const auto& [stream, queue] : device.queues) {
      for (const Watched& launch : queue) launch.report(Outcome::kDetached);
    }
    for (void* event : device.spare) driver().destroy_event(event);
    driver().release_context(number);
  }

  void forget(int device) {
    const std::lock_guard polling(polling_);
    const std::lock_guard guard(lock_);
    devices_.erase(device);
  }

  // The device's primary context, which is the one that NCCL uses. Null if it has no communicator.
  void* context_of(int device) {
    {
      const std::lock_guard guard(lock_);
      const auto entry = devices_.find(device);
      if (entry == devices_.end() || has_stopped_) return nullptr;
      if (entry->second.context != nullptr) return entry->second.context;
    }
    void* context = nullptr;
    if (driver().retain_context(&context, device) != kSuccess) return nullptr;
    const std::lock_guard guard(lock_);
    return devices_[device].context = context;
  }

  // Returns a spare or new event, or null if there is none to be had. The device's context must be current.
  void* take_event(int device) {
    void* event = nullptr;
    {
      const std::lock_guard guard(lock_);
      std::vector<void*>& spare = devices_[device].spare;
      if (!spare.empty()) event = spare.back();
      if (!spare.empty()) spare.pop_back();
    }
    return event != nullptr || driver().create_event(&event, kDisableTiming) == kSuccess ? event : nullptr;
  }

  void give_back(int device, std::span<void* const> events) {
    const std::lock_guard guard(lock_);
    const auto entry = devices_.find(device);
    if (entry != devices_.end()) entry->second.spare.insert(entry->second.spare.end(), events.begin(), events.end());
  }

  // Takes the launch over, unless it returns false.
  bool add(Stream stream, Watched& launch) {
    std::call_once(has_thread_, [&] { start(); });
    const std::uint64_t key = stream.key();
    const std::lock_guard guard(lock_);
    const auto entry = devices_.find(stream.device);
    if (entry == devices_.end() || entry->second.queues[key].size() == kMaxWatchedPerStream) return false;
    entry->second.queues[key].push_back(std::move(launch));
    return true;
  }

 private:
  struct Device {
    int communicators = 0;
    void* context = nullptr;
    std::vector<void*> spare;
    std::map<std::uint64_t, std::deque<Watched>> queues;
  };

  void start();

  [[noreturn]] void run() {
    is_within_hook = true;
    for (;; usleep(kPollIntervalUs)) {
      const std::lock_guard polling(polling_);
      for (Device* device : busy_devices()) poll(*device);
    }
  }

  std::vector<Device*> busy_devices() {
    const std::lock_guard guard(lock_);
    std::vector<Device*> busy;
    for (auto& [number, device] : devices_) {
      if (!has_stopped_ && !device.queues.empty()) busy.push_back(&device);
    }
    return busy;
  }

  std::vector<std::deque<Watched>*> busy_queues(Device& device) {
    const std::lock_guard guard(lock_);
    std::erase_if(device.queues, [](const auto& entry) { return entry.second.empty(); });
    std::vector<std::deque<Watched>*> queues;
    queues.reserve(device.queues.size());
    for (auto& [stream, queue] : device.queues) queues.push_back(&queue);
    return queues;
  }

  void poll(Device& device) {
    const RelaxedCapture relaxed;
    if (driver().push_context(device.context) != kSuccess) return;
    for (std::deque<Watched>* queue : busy_queues(device)) {
      while (poll_oldest(device, *queue)) {
      }
    }
    void* popped = nullptr;
    driver().pop_context(&popped);
  }

  // Polls the queue's oldest launch, and returns whether that launch is over.
  bool poll_oldest(Device& device, std::deque<Watched>& queue) {
    std::unique_lock guard(lock_);
    if (queue.empty()) return false;
    Watched& launch = queue.front();
    guard.unlock();
    const LateEvent::State late = launch.late ? launch.late->state() : LateEvent::State::kPlaced;
    const int state = late == LateEvent::State::kPlaced    ? driver().query_event(launch.events.back())
                      : late == LateEvent::State::kPending ? kNotReady
                                                           : DriverFunction<>::kNotFound;
    if (state == kNotReady) {
      const auto is_reached = [](void* event) { return driver().query_event(event) == kSuccess; };
      if (!launch.has_started && std::all_of(launch.events.begin(), launch.events.end() - 1, is_reached)) {
        launch.has_started = true;
        launch.report(Outcome::kStarted);
      }
      return false;
    }
    launch.report(state == kSuccess ? Outcome::kCompleted : Outcome::kDetached);
    guard.lock();
    device.spare.insert(device.spare.end(), launch.events.begin(), launch.events.end());
    queue.pop_front();
    return true;
  }

  SpinLock lock_;
  std::mutex polling_;
  std::once_flag has_thread_;
  std::map<int, Device> devices_;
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

// Makes the device's context current, since the thread may have another or none. Events belong to a context, and so
// does the meaning of a default stream.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    void* context = watcher().context_of(device);
    is_pushed_ = context != nullptr && current_device() != device && driver().push_context(context) == kSuccess;
    is_ready_ = context != nullptr && current_device() == device;
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    void* popped = nullptr;
    if (is_pushed_) driver().pop_context(&popped);
  }

  [[nodiscard]] bool record(void* event, Stream stream) const {
    return is_ready_ && driver().record_event(event, stream.handle) == kSuccess;
  }
  [[nodiscard]] bool is_ready() const { return is_ready_; }

 private:
  bool is_pushed_;
  bool is_ready_;
};

}  // namespace

void LateEvent::settle(bool is_launched) {
  const std::lock_guard guard(mutex_);
  if (state_ != State::kPending) return;
  // Another thread's own default stream cannot be named.
  const bool is_placed = is_launched && stream_.handle != Stream::per_thread() && !is_capturing(stream_.handle) &&
                         OnDevice(stream_.device).record(event_, stream_);
  state_ = is_placed ? State::kPlaced : State::kLost;
}

EventBracket::~EventBracket() {
  if (!events_.empty()) watcher().give_back(stream_.device, events_);
}

void EventBracket::open(std::span<const Stream> streams) {
  stream_ = streams.front();
  const OnDevice device(stream_.device);
  events_.reserve(streams.size() + 1);
  for (std::size_t index = 0; device.is_ready() && index <= streams.size(); ++index) {
    void* event = watcher().take_event(stream_.device);
    if (event != nullptr) events_.push_back(event);
    if (event == nullptr || (index < streams.size() && !device.record(event, streams[index])))
      return watcher().give_back(stream_.device, std::exchange(events_, {}));
  }
}

bool EventBracket::close(CallId first, std::size_t calls) {
  return !events_.empty() && OnDevice(stream_.device).record(events_.back(), stream_) &&
         hand_over(first, calls, nullptr);
}

std::shared_ptr<LateEvent> EventBracket::close_later(CallId first, std::size_t calls) {
  const auto late = events_.empty() ? nullptr : std::make_shared<LateEvent>(stream_, events_.back());
  return late && hand_over(first, calls, late) ? late : nullptr;
}

bool EventBracket::hand_over(CallId first, std::size_t calls, std::shared_ptr<LateEvent> late) {
  Watched launch{std::exchange(events_, {}), first, calls, std::move(late)};
  if (first != 0 && watcher().add(stream_, launch)) return true;
  events_ = std::move(launch.events);
  return false;
}

void keep_events_on(int device) { watcher().keep(device); }
void release_events_on(int device) { watcher().release(device); }
void forget_events_on(int device) { watcher().forget(device); }

}  // namespace oddrank::device
