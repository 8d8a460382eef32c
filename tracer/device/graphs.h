// Follows NCCL's calls into CUDA graphs, whose replays pass no wrapper.
#pragma once

#include "tracer/device/launches.h"

namespace oddrank::device {

void add_to_capture(const Batch& batch);
// The capture is as capture_of() named it before it ended. The graph is null if it failed.
void end_capture(std::uint64_t capture, const void* graph);
// For instantiating, updating and cloning.
void derive_graph(const void* derived, const void* graph);
void forget_graph(const void* graph);

[[nodiscard]] bool holds_calls(const void* graph);
void record_replay(const void* graph, Stream stream, SiteId site);

}  // namespace oddrank::device
