// Follows the NCCL launches of one rank from the host's call until the device has finished them.
#pragma once

#include <map>
#include <unordered_map>

#include "aggregator/matching/tracked_call.h"
#include "tracer/reader/events.h"

namespace oddrank {

// Calls of one communicator that run as one kernel.
struct Launch {
  std::uint64_t number = 0;  // counts the rank's launches
  Calls calls;
  std::vector<std::uint64_t> after;  // the launches that streams and events put before this launch
  CallId first_id = 0;
  std::uint32_t ids = 0;
  std::uint64_t previous = 0;  // the launch before this on the same communicator
  int device = kUnknownDevice;
  Watch watch = Watch::kNone;
  bool is_joint = false;  // it is seen to finish only with the other launches of its group

  [[nodiscard]] bool has_started() const {
    return std::ranges::any_of(calls, [](const CallPtr& call) { return call->progress != Progress::kIssued; });
  }
};

// The launches of one rank that are not known to have finished.
class DeviceQueue {
 public:
  // Registers a call that has been recorded, and is about to be launched.
  void expect(CallId id, const CallPtr& call) { calls_[id] = {call, 0}; }
  void place(const Group& group, int index, int device) { device_of_[{&group, index}] = device; }
  // Notes in the call which collectives the device was given before it.
  void mark_order(TrackedCall& call);
  // Queues the launch, and returns its calls.
  Calls launch(const event::Launch& launch);
  void update(CallId id, Outcome outcome, Nanoseconds time);
  // Ends a launch that the host has waited for with success.
  void finish(std::uint64_t number);
  // Returns the calls that were given up.
  Calls abandon(const Group& group);
  void forget();

  [[nodiscard]] const std::map<std::uint64_t, Launch>& open() const { return open_; }
  // Null if every launch whose progress is known has finished.
  [[nodiscard]] CallPtr oldest_watched_call() const;
  // The number of the launch that begins with the call `first`, or 0 if that launch has finished.
  [[nodiscard]] std::uint64_t number_of(CallId first) const;

 private:
  struct Entry {
    CallPtr call;
    std::uint64_t launch;
  };
  struct Device {
    LaunchMarks marks;
    const Group* last_group = nullptr;
    std::shared_ptr<const LaunchMarks> shared;
  };

  void remove(std::uint64_t number);

  std::uint64_t launches_ = 0;
  std::map<std::uint64_t, Launch> open_;

  std::unordered_map<CallId, Entry> calls_;
  std::map<std::pair<const Group*, int>, std::uint64_t> latest_;
  std::map<int, Device> devices_;
  std::map<std::pair<const Group*, int>, int> device_of_;
};

}  // namespace oddrank
