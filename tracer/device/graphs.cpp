#include "tracer/device/graphs.h"

#include <memory>
#include <mutex>
#include <unordered_map>

#include "tracer/device/program_calls.h"
#include "tracer/device/runtime.h"
#include "tracer/recorder/create_once.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank::device {
namespace {

using Contents = std::shared_ptr<const std::vector<Batch>>;

struct Graphs {
  SpinLock lock;
  std::unordered_map<std::uint64_t, std::vector<Batch>> captures;
  std::unordered_map<const void*, Contents> contents;
};

Graphs& graphs() {
  static constinit std::atomic<Graphs*> instance{nullptr};
  return create_once(instance);
}

Contents contents_of(const void* graph) {
  const std::lock_guard guard(graphs().lock);
  const auto found = graphs().contents.find(graph);
  return found != graphs().contents.end() ? found->second : nullptr;
}

// Handles are reused, so an empty graph has to displace whatever had its address.
void set_contents(const void* graph, Contents contents) {
  const std::lock_guard guard(graphs().lock);
  if (contents && graph != nullptr) {
    graphs().contents[graph] = std::move(contents);
  } else {
    graphs().contents.erase(graph);
  }
}

}  // namespace

void add_to_capture(const Batch& batch) {
  const std::uint64_t capture = capture_of(batch.streams.front().handle);
  if (capture == 0 || !are_program_calls_seen) {
    the_recorder.note(NoteKind::kRemark, "NCCL calls were captured in a CUDA graph, and its replays were not observed");
    return;
  }
  const std::lock_guard guard(graphs().lock);
  graphs().captures[capture].push_back(batch);
}

void end_capture(std::uint64_t capture, const void* graph) {
  std::unique_lock guard(graphs().lock);
  auto batches = graphs().captures.extract(capture);
  guard.unlock();
  set_contents(graph, batches ? std::make_shared<std::vector<Batch>>(std::move(batches.mapped())) : nullptr);
}

void derive_graph(const void* derived, const void* graph) { set_contents(derived, contents_of(graph)); }

void forget_graph(const void* graph) { set_contents(graph, nullptr); }

bool holds_calls(const void* graph) { return contents_of(graph) != nullptr; }

void record_replay(const void* graph, Stream stream, SiteId site) {
  const Contents contents = contents_of(graph);
  if (!contents) return;
  std::vector<Batch> batches = *contents;
  for (Batch& batch : batches) {
    batch.streams = {stream};
    batch.watch = Watch::kNone;
    for (KeptCall& call : batch.calls) {
      call.spec.flags = call_flags::kOnDevice | call_flags::kReplayed;
      call.spec.parent = 0;
      call.spec.site = site;
    }
  }
  record_calls(batches);
  record_launches(batches);
}

}  // namespace oddrank::device
