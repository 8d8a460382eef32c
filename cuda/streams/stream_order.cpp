#include "cuda/streams/stream_order.h"

#include <mutex>

#include "tracer/recorder/create_once.h"
#include "tracer/recorder/process_recorder.h"
#include "tracer/recorder/thread_state.h"

namespace oddrank::device {

__thread bool is_within_hook __attribute__((tls_model("initial-exec"))) = false;

// CUDA does not survive a fork, so a child never uses the stream order and need not drop it.
StreamOrder& stream_order() {
  static constinit std::atomic<StreamOrder*> order{nullptr};
  return create_once(order);
}

std::uint64_t Stream::key() const {
  const auto address = reinterpret_cast<std::uintptr_t>(handle);
  if (!is_default(handle)) return address;
  const std::uint64_t owner = handle == per_thread() ? this_thread().id : 0;
  return 1ULL << 63 | owner << 16 | static_cast<std::uint16_t>(device);
}

Frontier StreamOrder::add_launch(Stream stream, GroupId group, CallId launch) {
  const std::uint64_t key = stream.key();
  const std::lock_guard guard(lock_);
  if (last_used_ == nullptr || last_used_->first != key) last_used_ = &*streams_.try_emplace(key).first;
  Entry& entry = last_used_->second;
  const Frontier before = entry.frontier;
  entry.frontier.add(group, launch);
  entry.device = stream.device;
  return before;
}

void StreamOrder::record_event(const void* event, Stream stream) {
  const Frontier frontier = of_stream(stream);
  const std::lock_guard guard(lock_);
  if (frontier.empty()) {
    events_.erase(event);
  } else {
    events_[event] = frontier;
  }
}

void StreamOrder::wait_for_event(Stream stream, const void* event) {
  const std::uint64_t key = stream.key();
  const std::lock_guard guard(lock_);
  if (const auto found = events_.find(event); found != events_.end()) streams_[key].frontier.add(found->second);
}

void StreamOrder::forget_stream(const void* handle) {
  const std::lock_guard guard(lock_);
  streams_.erase(reinterpret_cast<std::uintptr_t>(handle));
  last_used_ = nullptr;
}

void StreamOrder::forget_event(const void* event) {
  const std::lock_guard guard(lock_);
  events_.erase(event);
}

Frontier StreamOrder::of_stream(Stream stream) {
  const std::uint64_t key = stream.key();
  const std::lock_guard guard(lock_);
  const auto found = streams_.find(key);
  return found != streams_.end() ? found->second.frontier : Frontier{};
}

Frontier StreamOrder::of_event(const void* event) {
  const std::lock_guard guard(lock_);
  const auto found = events_.find(event);
  return found != events_.end() ? found->second : Frontier{};
}

Frontier StreamOrder::of_device(int device) {
  Frontier all;
  const std::lock_guard guard(lock_);
  for (const auto& [key, entry] : streams_) {
    if (entry.device == device) all.add(entry.frontier);
  }
  return all;
}

void StreamOrder::settle(const Frontier& finished) {
  const std::lock_guard guard(lock_);
  for (auto& [key, entry] : streams_) {
    if (entry.frontier == finished) entry.frontier = {};
  }
}

void begin_wait(const Frontier& launches, WaitMode mode, SiteId site) {
  the_recorder.append(
      format::Lane::kCommunication,
      format::Synchronize{.thread = this_thread().id, .site = site, .launches = launches.size(), .mode = mode},
      launches.bytes());
}

void end_wait(const Frontier& launches, bool has_succeeded) {
  the_recorder.append(format::Lane::kCommunication,
                      format::Resume{this_thread().id, has_succeeded ? 0 : format::Resume::kCutShort});
  if (has_succeeded) stream_order().settle(launches);
}

}  // namespace oddrank::device
