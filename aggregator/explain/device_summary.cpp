// What the report says of devices: how far they have got with a call that hangs, and what they were used for.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "aggregator/explain/explanations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kListedKernels = 10;

// The oldest call that a device is held up in.
const TrackedCall* first_held_call(const Evidence& evidence) {
  const TrackedCall* first = nullptr;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    if (!evidence.graph.is_waiting(rank)) continue;
    for (const BlockedThread& blocked : evidence.graph.blocked_threads(rank)) {
      const auto held = std::ranges::find_if(
          blocked.launches, [](const DeviceGraph::Node* node) { return node->is_watched() || !node->edges.empty(); });
      if (held == blocked.launches.end()) continue;
      const Calls& calls = (*held)->launch->calls;
      const TrackedCall* call = std::ranges::min(calls, {}, [](const CallPtr& one) {
                                  return std::pair(one->progress == Progress::kFinished, one->match == Match::kMatched);
                                }).get();
      if (first == nullptr || call->time < first->time) first = call;
    }
  }
  return first;
}

bool has_issued(const Evidence& evidence, const TrackedCall& call, int index) {
  if (!is_collective(call.op)) return index == call.index || call.match == Match::kMatched;
  const GroupState* group = evidence.job.find(*call.group);
  return group == nullptr || group->collectives.has_reached(index, call.sequence);
}

MemorySummary summarise(const Evidence& evidence, Pool pool, const PoolUsage& usage) {
  MemorySummary summary{pool, usage.in_use, usage.peak};
  for (const PoolUsage::Holder& holder : usage.live_at_peak) {
    const std::vector<Frame>& frames = evidence.sources.frames(*holder.site);
    const auto focus = evidence.sources.focus_of(frames);
    summary.live_at_peak.push_back({holder.bytes, holder.blocks, focus ? frames[*focus] : Frame{}});
  }
  return summary;
}

}  // namespace

std::optional<std::string> describe_device_progress(const Evidence& evidence) {
  const TrackedCall* call = first_held_call(evidence);
  if (call == nullptr) return std::nullopt;
  enum State : std::uint8_t { kInside, kBehindCall, kBehindKernel, kUnwatched, kNeverLaunched, kStates };
  constexpr std::array<std::string_view, kStates> kPhrases{"is inside it", "is stuck behind an earlier NCCL call",
                                                           "is stuck behind an earlier kernel", "has launched it",
                                                           "has not launched it"};
  std::array<Ranks, kStates> ranks;
  for (const DeviceGraph::Node* node : evidence.graph.devices().holding(*call)) {
    ranks[node->is_running()    ? kInside
          : !node->is_watched() ? kUnwatched
          : node->after.empty() ? kBehindKernel
                                : kBehindCall]
        .push_back(node->rank);
  }
  for (int index = 0; index < call->group->size(); ++index) {
    const bool is_involved = is_collective(call->op) || index == call->peer;
    const Rank member = call->group->member(index);
    if (is_involved && member != kUnknownRank && !has_issued(evidence, *call, index))
      ranks[kNeverLaunched].push_back(member);
  }
  std::vector<std::string> parts;
  for (std::size_t state = 0; state < kStates; ++state) {
    Ranks& alike = ranks[state];
    alike.erase(std::unique(alike.begin(), alike.end()), alike.end());
    if (!alike.empty()) parts.push_back(name_ranks(alike) + " " + agree_with(alike, kPhrases[state]));
  }
  const TrackedCall& shown = outermost(*call);
  return fmt::format("On the devices, at {}{} on {}: {}.", name_operation(shown),
                     is_collective(shown.op) ? fmt::format(" #{}", call_number(shown)) : "", name_group(*shown.group),
                     fmt::join(parts, "; "));
}

std::vector<DeviceSummary> summarise_devices(const Evidence& evidence) {
  std::vector<DeviceSummary> summaries;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    for (const auto& [device, usage] : evidence.job.rank(rank).usage.devices()) {
      DeviceSummary& summary =
          summaries.emplace_back(DeviceSummary{.rank = rank, .device = device, .launches = usage.launches});
      for (const Pool pool : {Pool::kDriver, Pool::kTensors}) {
        if (usage.pool(pool).peak != 0) summary.memory.push_back(summarise(evidence, pool, usage.pool(pool)));
      }
      for (const auto& [name, kernel] : usage.kernels) {
        summary.kernel_time += kernel.duration;
        summary.kernels.push_back({*name, kernel.runs, kernel.duration});
      }
      std::ranges::sort(summary.kernels, [](const KernelSummary& one, const KernelSummary& other) {
        return std::tie(other.duration, one.name) < std::tie(one.duration, other.name);
      });
      summary.kernels.resize(std::min(summary.kernels.size(), kListedKernels));
    }
  }
  return summaries;
}

}  // namespace oddrank
