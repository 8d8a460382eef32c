// Learns the progress of launches from CUDA events, where NCCL's plugin is not to be had.
#pragma once

#include "tracer/device/stream_order.h"

namespace oddrank::device {

// A pair of events around one launch, on a stream that is not being captured.
class EventBracket {
 public:
  EventBracket() = default;
  EventBracket(const EventBracket&) = delete;
  EventBracket& operator=(const EventBracket&) = delete;
  ~EventBracket() {
    if (before_ != nullptr) give_back();
  }

  void open(Stream stream);
  // From here on a thread of oddrank's reports on these calls. False if the events could not be placed.
  bool close(CallId first, std::size_t calls);

 private:
  void give_back();

  Stream stream_{};
  void* before_ = nullptr;
  void* after_ = nullptr;
};

// Switching to a device that is not in use would take memory on it.
void allow_events_on(int device);
// Called before the device's context, and with it every event, is destroyed.
void drop_events_on(int device);

}  // namespace oddrank::device
