#include "aggregator/state/recomputations.h"

#include <algorithm>

namespace oddrank {
namespace {

// What a rank receives follows from what its peers do, so only what it sends tells of its own recomputation.
std::uint64_t hash_of_sent_data(const Call& call) {
  auto hash = static_cast<std::uint64_t>(call.op);
  for (const Operand& operand : call.operands) {
    if (operand.role == Role::kReceive || operand.role == Role::kReceiveSplit || operand.role == Role::kReceiveEach)
      continue;
    hash = mix(hash, static_cast<std::uint64_t>(operand.count));
    for (const std::int64_t extent : operand.extents) hash = mix(hash, static_cast<std::uint64_t>(extent));
  }
  return hash;
}

}  // namespace

Recomputations::Region Recomputations::region_of(const RawStack& stack) {
  std::uint64_t place = 1;
  for (const RawFrame& frame : stack) {
    if (frame.function == kBackwardEntry) break;
    if (frame.file.ends_with("/torch/utils/checkpoint.py"))
      return {place, frame.function == "recompute_fn" || frame.function == "backward"};
    place = mix(mix(place, frame.file), frame.position);
  }
  return {};
}

void Recomputations::add(const CallPtr& call, bool is_whole) {
  constexpr std::size_t kRemembered = 4096;
  const auto [entry, is_new] = regions_.try_emplace(call->site);
  if (is_new) entry->second = region_of(*call->site);
  const auto [place, is_recomputed] = entry->second;
  // FSDP gathers a module's parameters whenever it needs them.
  if (place == 0 || call->service != Service::kNone) return;
  const std::pair made(place, hash_of_sent_data(*call));
  if (!is_recomputed) {
    if (forward_.size() == kRemembered) forward_.pop_front();
    return forward_.push_back(made);
  }
  if (const auto same = std::find(forward_.rbegin(), forward_.rend(), made); same != forward_.rend())
    return void(forward_.erase(std::next(same).base()));
  const bool is_known = is_whole || std::ranges::count(forward_, place, &decltype(made)::first) != 0;
  if (is_known && (!departure_ || departure_->step != call->step)) departure_ = call;
}

}  // namespace oddrank
