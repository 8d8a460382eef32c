#include "aggregator/matching/delays.h"

#include <algorithm>

namespace oddrank {
namespace {

// A host runs ahead of its device, so only the device's time says when the rank really came. 0 if it is not known.
Nanoseconds arrival_of(const CallPtr& call) { return call->has(call_flags::kOnDevice) ? call->reached : call->time; }

// The part of the time between `from` and `to` that has not been counted.
Nanoseconds take_time(Nanoseconds from, Nanoseconds to, Nanoseconds& counted_until) {
  from = std::max(from, std::exchange(counted_until, std::max(counted_until, to)));
  return to - std::min(to, from);
}

}  // namespace

void DelayCounter::add(const Calls& calls, double weight) {
  const Call& call = *calls.front();
  if (calls.size() < 2 || is_housekeeping(call.op) || is_rooted(call.op)) return;
  if (!call.has(call_flags::kOnDevice)) return count(calls, weight);
  // The NCCL calls beneath a c10d call tell of its progress.
  if (call.library().launches_kernels && !call.has(call_flags::kCaptured)) on_devices_.emplace_back(calls, weight);
  catch_up();
}

void DelayCounter::catch_up() {
  constexpr std::size_t kMostAhead = 4096;
  const auto is_settled = [](const CallPtr& call) { return call->progress != Progress::kIssued; };
  for (; !on_devices_.empty(); on_devices_.pop_front()) {
    const auto& [calls, weight] = on_devices_.front();
    if (on_devices_.size() <= kMostAhead && !std::ranges::all_of(calls, is_settled)) return;
    if (std::ranges::all_of(calls, arrival_of)) count(calls, weight);
  }
}

void DelayCounter::count(const Calls& calls, double weight) {
  const auto [first, last] = std::ranges::minmax_element(calls, {}, arrival_of);
  const Nanoseconds end = arrival_of(*last);
  // Devices are polled, and a difference of one poll says nothing.
  const Nanoseconds least = kNoticeableDelay + ((*last)->has(call_flags::kOnDevice) ? kDevicePollInterval : 0);
  if (end - arrival_of(*first) < least) return;
  const auto weighed = [&](Nanoseconds time) { return static_cast<Nanoseconds>(static_cast<double>(time) * weight); };
  Nanoseconds last_but_one = 0;
  for (const CallPtr& call : calls) {
    if (call == *last) continue;
    Member& member = members_[static_cast<std::size_t>(call->index)];
    member.delays.suffered += weighed(take_time(arrival_of(call), end, member.suffered_until));
    last_but_one = std::max(last_but_one, arrival_of(call));
  }
  Member& late = members_[static_cast<std::size_t>((*last)->index)];
  const Nanoseconds lead = take_time(last_but_one, end, late.caused_until);
  if (lead >= least) late.delays.add({weighed(lead), 0, weighed(lead), 1, *last});
}

}  // namespace oddrank
