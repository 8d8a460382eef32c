// Learns the progress of launches from CUDA events around them, which a thread of oddrank's polls.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cuda/streams/stream_order.h"

namespace oddrank::device {

// The event behind a launch that a non-blocking communicator has yet to make. Placed now, it would come too early.
class LateEvent {
 public:
  enum class State : std::uint8_t { kPending, kPlaced, kLost };

  LateEvent(Stream stream, void* event) : stream_(stream), event_(event) {}

  // Call this when NCCL says that it has made the launch, or that it never will. Only the first call counts.
  void settle(bool is_launched);
  [[nodiscard]] State state() const { return state_; }

 private:
  Stream stream_;
  void* event_;
  std::mutex mutex_;
  std::atomic<State> state_{State::kPending};
};

// Events before and behind one launch, on streams of one device that are not being captured.
class EventBracket {
 public:
  EventBracket() = default;
  EventBracket(const EventBracket&) = delete;
  EventBracket& operator=(const EventBracket&) = delete;
  ~EventBracket();

  // Places an event before the launch on each stream, since the kernel waits for all its streams and they wait for it.
  void open(std::span<const Stream> streams);
  // Places the event behind the launch, and has the polling thread report on these calls. Returns false on failure.
  bool close(CallId first, std::size_t calls);
  // Like close, but for a launch that is still in progress. Returns null if the launch cannot be watched.
  std::shared_ptr<LateEvent> close_later(CallId first, std::size_t calls);

 private:
  bool hand_over(CallId first, std::size_t calls, std::shared_ptr<LateEvent> late);

  Stream stream_{};
  std::vector<void*> events_;  // the last goes behind the launch
};

// Events are kept on a device only while it has communicators: switching to one that is not in use would take memory
// on it, and a program that is done with it may reset it.
void keep_events_on(int device);
void release_events_on(int device);
// The device's context, and with it every event, is about to be destroyed. This makes no call of CUDA.
void forget_events_on(int device);

}  // namespace oddrank::device
