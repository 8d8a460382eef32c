#include "cuda/streams/graphs.h"

#include <memory>
#include <mutex>
#include <unordered_map>

#include "cuda/streams/driver.h"
#include "tracer/recorder/create_once.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank::device {
namespace {

using Contents = std::shared_ptr<const std::vector<Batch>>;

// The stream on which a capture began. Others may join it, and the calls may be on those.
struct Origin {
  const void* stream;
  std::uint64_t capture;  // 0 until a call is captured, because a CUPTI callback may not ask the driver
};

struct Graphs {
  std::mutex lock;
  std::unordered_map<std::uint64_t, Origin> origins;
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

void open_capture(Stream stream) {
  const std::uint64_t key = stream.key();
  const std::lock_guard guard(graphs().lock);
  graphs().origins[key] = {stream.handle, 0};
}

void add_to_capture(const Batch& batch) {
  const std::uint64_t capture = capture_of(batch.streams.front().handle);
  // The lock keeps each origin from ending, and so from being destroyed, while the driver is asked about it.
  const std::lock_guard guard(graphs().lock);
  for (auto& [key, origin] : graphs().origins) {
    if (origin.capture == 0 && capture != 0 && capture_of(origin.stream) == capture) origin.capture = capture;
    if (origin.capture == capture && capture != 0) return graphs().captures[capture].push_back(batch);
  }
  the_recorder.note(NoteKind::kRemark, "NCCL calls were captured in a CUDA graph, and its replays were not observed");
}

std::uint64_t close_capture(Stream stream) {
  const std::uint64_t key = stream.key();
  const std::lock_guard guard(graphs().lock);
  const auto origin = graphs().origins.extract(key);
  return origin ? origin.mapped().capture : 0;
}

bool is_any_capture_open() {
  const std::lock_guard guard(graphs().lock);
  return !graphs().origins.empty();
}

void keep_capture(std::uint64_t capture, const void* graph) {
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
