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
  std::vector<std::uint64_t> after;  // as streams and events order them
  CallId first_id = 0;
  std::uint32_t ids = 0;
  std::uint64_t previous = 0;  // on the same communicator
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
  // For a call that has been recorded, and is about to be launched.
  void expect(CallId id, const CallPtr& call) { calls_[id] = {call, 0}; }
  void place(const Group& group, int index, int device) { device_of_[{&group, index}] = device; }
  // Notes which collectives the device was given before this one.
  void mark_order(TrackedCall& call);
  // Returns its calls.
  Calls launch(const event::Launch& launch);
  void update(CallId id, Outcome outcome, Nanoseconds time);
  // The host has waited for it, with success.
  void finish(std::uint64_t number);
  // Returns the calls that were given up.
  Calls abandon(const Group& group);
  void forget();

  [[nodiscard]] const std::map<std::uint64_t, Launch>& open() const { return open_; }
  // Null if every launch whose progress is known has finished.
  [[nodiscard]] CallPtr oldest_watched_call() const;
  // 0 if it has finished.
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
