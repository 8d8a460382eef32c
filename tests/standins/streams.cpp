// libcuda: streams, events and graphs, with the rules by which a capture is invalidated.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "tests/standins/device.h"

namespace standin {
namespace {

struct Step {
  Work work;
  std::optional<Activity> activity;
  // In a graph: an event outside it, which each launch records or waits for as it is then.
  CUevent external = nullptr;
  bool records_external = false;
};

struct Graph {
  std::uint64_t id;
  bool is_global;
  bool is_invalid = false;
  std::vector<Step> steps;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct Stream {
  int device;
  std::deque<Step> steps;  // the first is running
  std::shared_ptr<Graph> capture;
  bool has_thread = false;
};

struct Event {
  std::shared_ptr<std::uint64_t> time;  // 0 until the stream has reached it
  std::shared_ptr<Graph> capture;
  int device = current_device();
};

// One lock for everything: this is a model, and never the thing that is measured.
struct State {
  std::mutex mutex;
  std::condition_variable changed;
  std::set<Stream*> streams;
  std::map<int, Stream*> defaults;
  std::uint64_t captures = 0;
};

State& state() {
  static auto* only = new State;
  return *only;
}

thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

std::uint64_t now() { return static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count()); }

Stream* new_stream() { return *state().streams.insert(new Stream{current_device()}).first; }

Stream& resolve(CUstream handle) {
  if (reinterpret_cast<std::uintptr_t>(handle) > 2) return *reinterpret_cast<Stream*>(handle);
  Stream*& stream = state().defaults[current_device()];
  return *(stream = stream != nullptr ? stream : new_stream());
}

Event& resolve(CUevent handle) { return *reinterpret_cast<Event*>(handle); }

[[noreturn]] void serve(Stream& stream) {
  current_device() = stream.device;
  for (std::unique_lock lock(state().mutex);; state().changed.notify_all()) {
    state().changed.wait(lock, [&] { return !stream.steps.empty(); });
    Step& step = stream.steps.front();
    lock.unlock();
    const std::uint64_t start = now();
    step.work();
    if (step.activity && step.activity->is_wanted) {
      step.activity->start = start;
      step.activity->end = now();
      observer().on_activity(*step.activity);
    }
    lock.lock();
    stream.steps.pop_front();
  }
}

void push(Stream& stream, Step step) {
  if (stream.capture) return stream.capture->steps.push_back(std::move(step));
  if (step.activity) step.activity->is_wanted = observer().wants != nullptr && observer().wants(*step.activity);
  if (!std::exchange(stream.has_thread, true)) std::thread([&stream] { serve(stream); }).detach();
  stream.steps.push_back(std::move(step));
  state().changed.notify_all();
}

Step record(Event& event) {
  event.time = std::make_shared<std::uint64_t>(0);
  event.capture = nullptr;
  return {[time = event.time] {
    const std::lock_guard guard(state().mutex);
    *time = now();
  }};
}

Step wait_step(const Event& event) {
  return {[time = event.time] {
    std::unique_lock lock(state().mutex);
    state().changed.wait(lock, [&] { return !time || *time != 0; });
  }};
}

Graph& resolve(CUgraph handle) { return *reinterpret_cast<Graph*>(handle); }

// The destructors of user objects run on a thread of the driver's.
void destroy(Graph* graph) {
  std::thread([graph] { delete graph; }).join();
}

// Queries and waits are forbidden on what is being captured, and on every thread during a global capture.
CUresult check_captures(const std::shared_ptr<Graph>& own) {
  Graph* spoilt = own.get();
  for (const Stream* stream : state().streams) {
    if (stream->capture && stream->capture->is_global && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
      spoilt = stream->capture.get();
  }
  if (spoilt == nullptr) return CUDA_SUCCESS;
  spoilt->is_invalid = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

template <class Capture, class Condition>
CUresult await(Capture capture, bool blocks, Condition is_done) {
  std::unique_lock lock(state().mutex);
  if (const CUresult error = check_captures(capture()); error != CUDA_SUCCESS) return error;
  if (blocks) state().changed.wait(lock, is_done);
  return is_done() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult await(CUstream stream, bool blocks) {
  return await([&] { return resolve(stream).capture; }, blocks, [&] { return resolve(stream).steps.empty(); });
}

CUresult await(CUevent event, bool blocks) {
  return await([&] { return resolve(event).capture; }, blocks,
               [&] { return !resolve(event).time || *resolve(event).time != 0; });
}

}  // namespace

void enqueue(CUstream stream, Work work, const Activity* activity) {
  const std::lock_guard guard(state().mutex);
  push(resolve(stream), {std::move(work), activity != nullptr ? std::optional(*activity) : std::nullopt});
}

void wait_for(CUstream stream) { await(stream, true); }

}  // namespace standin

using namespace standin;

CUresult cuStreamCreate(CUstream* phStream, unsigned /*flags*/) {
  const std::lock_guard guard(state().mutex);
  *phStream = reinterpret_cast<CUstream>(new_stream());
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream) {
  TRACED(cuStreamDestroy_v2, hStream) { return CUDA_SUCCESS; };
}

CUresult cuStreamSynchronize(CUstream hStream) {
  TRACED(cuStreamSynchronize, hStream) { return await(hStream, true); };
}

CUresult cuStreamQuery(CUstream hStream) {
  TRACED(cuStreamQuery, hStream) { return await(hStream, false); };
}

CUresult cuCtxSynchronize() {
  const auto is_idle = [] {
    return std::ranges::all_of(state().streams, [](const Stream* stream) {
      return stream->device != current_device() || stream->steps.empty();
    });
  };
  return traced(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, nullptr,
                [&] { return await([] { return nullptr; }, true, is_idle); });
}

CUresult cuEventCreate(CUevent* phEvent, unsigned /*flags*/) {
  *phEvent = reinterpret_cast<CUevent>(new Event);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
  TRACED(cuEventDestroy_v2, hEvent) {
    delete &resolve(hEvent);
    return CUDA_SUCCESS;
  };
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  TRACED(cuEventRecord, hEvent, hStream) {
    const std::lock_guard guard(state().mutex);
    Stream& stream = resolve(hStream);
    Event& event = resolve(hEvent);
    if (event.device != stream.device) return CUDA_ERROR_INVALID_HANDLE;
    const Step step = record(event);
    event.capture = stream.capture;
    if (!event.capture) push(stream, step);
    return CUDA_SUCCESS;
  };
}

CUresult cuEventQuery(CUevent hEvent) {
  TRACED(cuEventQuery, hEvent) { return await(hEvent, false); };
}

CUresult cuEventSynchronize(CUevent hEvent) {
  TRACED(cuEventSynchronize, hEvent) { return await(hEvent, true); };
}

CUresult cuEventElapsedTime(float* pMilliseconds, CUevent hStart, CUevent hEnd) {
  const std::lock_guard guard(state().mutex);
  *pMilliseconds = static_cast<float>(*resolve(hEnd).time - *resolve(hStart).time) / 1e6F;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
  TRACED(cuStreamWaitEvent, hStream, hEvent, Flags) {
    const std::lock_guard guard(state().mutex);
    const Event& event = resolve(hEvent);
    Stream& stream = resolve(hStream);
    if (Flags == CU_EVENT_WAIT_EXTERNAL) {
      push(stream, {.external = hEvent});
    } else if (event.capture) {
      stream.capture = event.capture;
    } else if (event.time) {
      push(stream, wait_step(event));
    }
    return CUDA_SUCCESS;
  };
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  TRACED(cuStreamBeginCapture_v2, hStream, mode) {
    const std::lock_guard guard(state().mutex);
    resolve(hStream).capture =
        std::make_shared<Graph>(Graph{++state().captures, mode == CU_STREAM_CAPTURE_MODE_GLOBAL});
    return CUDA_SUCCESS;
  };
}

#undef cuStreamGetCaptureInfo_v2
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream hStream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph* graph, const CUgraphNode** dependencies, std::size_t* count) {
  forbid_in_callback(__func__);
  const std::lock_guard guard(state().mutex);
  const std::shared_ptr<Graph>& capture = resolve(hStream).capture;
  *status = capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  if (id != nullptr && capture) *id = capture->id;
  if (graph != nullptr) *graph = reinterpret_cast<CUgraph>(capture.get());
  // A graph is one chain of steps, so nothing depends on a node.
  if (dependencies != nullptr) *dependencies = nullptr;
  if (count != nullptr) *count = 0;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus* captureStatus) {
  return cuStreamGetCaptureInfo_v2(hStream, captureStatus, nullptr, nullptr, nullptr, nullptr);
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph* phGraph) {
  TRACED(cuStreamEndCapture, hStream, phGraph) {
    const std::lock_guard guard(state().mutex);
    const std::shared_ptr<Graph> capture = resolve(hStream).capture;
    for (Stream* stream : state().streams) {
      if (stream->capture == capture) stream->capture = nullptr;
    }
    *phGraph = capture->is_invalid ? nullptr : reinterpret_cast<CUgraph>(new Graph(*capture));
    capture->user_objects.clear();
    return capture->is_invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  };
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* phGraphExec, CUgraph hGraph, unsigned long long flags) {
  TRACED(cuGraphInstantiateWithFlags, phGraphExec, hGraph, flags) {
    *phGraphExec = reinterpret_cast<CUgraphExec>(new Graph(resolve(hGraph)));
    return CUDA_SUCCESS;
  };
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  TRACED(cuGraphLaunch, hGraphExec, hStream) {
    const std::lock_guard guard(state().mutex);
    const Graph& graph = *reinterpret_cast<Graph*>(hGraphExec);
    for (Step step : graph.steps) {
      if (step.activity) step.activity->graph = static_cast<std::uint32_t>(graph.id);
      if (step.external != nullptr)
        step = step.records_external ? record(resolve(step.external)) : wait_step(resolve(step.external));
      push(resolve(hStream), std::move(step));
    }
    push(resolve(hStream), {[held_until_now = graph.user_objects] {}});
    return CUDA_SUCCESS;
  };
}

CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode* /*nodes*/, std::size_t* numNodes) {
  *numNodes = resolve(hGraph).steps.size();
  return CUDA_SUCCESS;
}

CUresult cuGraphAddEventRecordNode(CUgraphNode* phGraphNode, CUgraph hGraph, const CUgraphNode* /*dependencies*/,
                                   std::size_t /*numDependencies*/, CUevent event) {
  const std::lock_guard guard(state().mutex);
  resolve(hGraph).steps.push_back({.external = event, .records_external = true});
  *phGraphNode = reinterpret_cast<CUgraphNode>(event);
  return CUDA_SUCCESS;
}

// An object has one reference, which the graph that retains it takes over.
CUresult cuUserObjectCreate(CUuserObject* object_out, void* ptr, CUhostFn destroy, unsigned /*initialRefcount*/,
                            unsigned /*flags*/) {
  *object_out = reinterpret_cast<CUuserObject>(new std::shared_ptr<void>(ptr, destroy));
  return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned /*count*/, unsigned /*flags*/) {
  const std::unique_ptr<std::shared_ptr<void>> reference(reinterpret_cast<std::shared_ptr<void>*>(object));
  const std::lock_guard guard(state().mutex);
  resolve(graph).user_objects.push_back(*reference);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  TRACED(cuGraphDestroy, hGraph) {
    destroy(&resolve(hGraph));
    return CUDA_SUCCESS;
  };
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  TRACED(cuGraphExecDestroy, hGraphExec) {
    destroy(reinterpret_cast<Graph*>(hGraphExec));
    return CUDA_SUCCESS;
  };
}
