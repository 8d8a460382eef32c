#include "aggregator/matching/device_queue.h"

#include <algorithm>
#include <utility>

namespace oddrank {
namespace {

// More than a device's queue holds, so older ones have run whether or not anything said so.
constexpr std::size_t kMaxOpenLaunches = 4096;

bool is_over(const Launch& launch) {
  return std::ranges::all_of(launch.calls, [](const CallPtr& call) { return call->progress == Progress::kFinished; });
}

}  // namespace

Calls DeviceQueue::launch(const event::Launch& recorded) {
  Launch launch{.number = ++launches_,
                .first_id = recorded.first,
                .ids = recorded.calls,
                .device = recorded.device,
                .watch = recorded.watch,
                .is_joint = recorded.is_joint != 0};
  for (CallId offset = 0; offset < recorded.calls; ++offset) {
    const auto entry = calls_.find(recorded.first + offset);
    if (entry == calls_.end() || entry->second.launch != 0) continue;
    entry->second.launch = launch.number;
    launch.calls.push_back(entry->second.call);
  }
  if (launch.calls.empty()) return {};
  Calls calls = launch.calls;
  const std::uint64_t number = launch.number;
  for (const CallId id : recorded.after) {
    if (const std::uint64_t earlier = number_of(id); earlier != 0 && earlier != number) launch.after.push_back(earlier);
  }
  const bool is_captured = recorded.watch == Watch::kCaptured;
  if (!is_captured) launch.previous = std::exchange(latest_[{calls.front()->group, calls.front()->index}], number);
  for (const CallPtr& call : calls) {
    if (is_captured) call->flags |= call_flags::kCaptured;
  }
  // The device may have been quicker than the host's record.
  const bool has_run = is_over(launch);
  open_.emplace(number, std::move(launch));
  if (is_captured) remove(number);
  if (has_run) finish(number);
  if (open_.size() > kMaxOpenLaunches) remove(open_.begin()->first);
  return calls;
}

// Successive calls on one communicator share their marks, since only those of the others matter.
void DeviceQueue::mark_order(TrackedCall& call) {
  const auto place = device_of_.find({call.group, call.index});
  const int number = place != device_of_.end() ? place->second : kUnknownDevice;
  if (number == kUnknownDevice || call.group->size() < 2 || call.has(call_flags::kCaptured)) return;
  Device& device = devices_[number];
  if (std::exchange(device.last_group, call.group) != call.group) {
    std::erase_if(device.marks, [&](const LaunchMark& mark) { return mark.group == call.group; });
    if (device.marks.size() > kMaxLaunchMarks) device.marks.erase(device.marks.begin());
    device.shared = std::make_shared<LaunchMarks>(device.marks);
    device.marks.emplace_back();
  }
  device.marks.back() = {call.group, call.sequence, call.op, call.site};
  call.launched_after = device.shared;
}

void DeviceQueue::update(CallId id, Outcome outcome, Nanoseconds time) {
  const auto entry = calls_.find(id);
  if (entry == calls_.end()) return;
  const auto launch = open_.find(entry->second.launch);
  if (outcome == Outcome::kRejected || outcome == Outcome::kFailed) {
    if (launch == open_.end()) calls_.erase(entry);
    return;
  }
  if (outcome == Outcome::kStarted) {
    entry->second.call->progress = Progress::kStarted;
    entry->second.call->started = time;
  }
  if (outcome == Outcome::kCompleted) entry->second.call->progress = Progress::kFinished;
  if (entry->second.call->progress != Progress::kIssued && entry->second.call->reached == 0)
    entry->second.call->reached = time;
  if (launch == open_.end()) return;
  if (outcome == Outcome::kDetached) {
    launch->second.watch = Watch::kNone;
  } else if (is_over(launch->second)) {
    finish(launch->first);
  } else {
    for (const std::uint64_t earlier : std::exchange(launch->second.after, {})) finish(earlier);
  }
}

void DeviceQueue::finish(std::uint64_t number) {
  for (std::vector<std::uint64_t> finished{number}; !finished.empty();) {
    const auto launch = open_.find(finished.back());
    finished.pop_back();
    if (launch == open_.end()) continue;
    for (const CallPtr& call : launch->second.calls) call->progress = Progress::kFinished;
    finished.insert(finished.end(), launch->second.after.begin(), launch->second.after.end());
    finished.push_back(launch->second.previous);
    remove(launch->first);
  }
}

void DeviceQueue::remove(std::uint64_t number) {
  const auto launch = open_.extract(number);
  for (CallId offset = 0; offset < launch.mapped().ids; ++offset) calls_.erase(launch.mapped().first_id + offset);
}

Calls DeviceQueue::abandon(const Group& group) {
  Calls calls;
  for (auto entry = open_.begin(); entry != open_.end();) {
    const Launch& launch = (entry++)->second;
    if (launch.calls.front()->group != &group) continue;
    for (const CallPtr& call : launch.calls) calls.emplace_back(call)->is_abandoned = true;
    remove(launch.number);
  }
  return calls;
}

void DeviceQueue::forget() {
  open_.clear();
  calls_.clear();
  devices_.clear();
}

CallPtr DeviceQueue::oldest_watched_call() const {
  const auto oldest = std::ranges::find_if(open_, [](const auto& entry) { return entry.second.watch != Watch::kNone; });
  if (oldest == open_.end()) return nullptr;
  // Of the calls in one launch, a call that lacks its counterpart says most.
  return std::ranges::min(oldest->second.calls, {}, [](const CallPtr& call) { return call->match == Match::kMatched; });
}

std::uint64_t DeviceQueue::number_of(CallId first) const {
  const auto entry = calls_.find(first);
  return entry != calls_.end() ? entry->second.launch : 0;
}

}  // namespace oddrank
