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

  // NCCL has said that it has made the launch, or that it never will. Only the first word counts.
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

  // The kernel waits for all of its streams, and they all wait for it.
  void open(std::span<const Stream> streams);
  // From here on the thread reports on these calls. False if the events could not be placed.
  bool close(CallId first, std::size_t calls);
  // The same, for a launch that is still in progress. Null if it cannot be watched.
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
