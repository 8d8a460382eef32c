// Follows NCCL's calls into CUDA graphs, whose replays pass no wrapper.
#pragma once

#include "cuda/streams/launches.h"

namespace oddrank::device {

// The program has begun a capture on the stream.
void open_capture(Stream stream);
void add_to_capture(const Batch& batch);
// Call this before the program ends the capture. Returns the capture's id if it holds NCCL calls, and otherwise 0.
std::uint64_t close_capture(Stream stream);
// Attaches the capture's calls to its graph, which is null if the capture has failed.
void keep_capture(std::uint64_t capture, const void* graph);
[[nodiscard]] bool is_any_capture_open();

// Gives `derived` the calls of `graph`, when a graph is instantiated, updated or cloned.
void derive_graph(const void* derived, const void* graph);
void forget_graph(const void* graph);

[[nodiscard]] bool holds_calls(const void* graph);
void record_replay(const void* graph, Stream stream, SiteId site);

}  // namespace oddrank::device
