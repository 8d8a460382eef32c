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
};

struct Graph {
  std::uint64_t id;
  bool is_global;
  bool is_invalid = false;
  std::vector<Step> steps;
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
    if (step.activity && observer().on_activity != nullptr) {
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
  if (!std::exchange(stream.has_thread, true)) std::thread([&stream] { serve(stream); }).detach();
  stream.steps.push_back(std::move(step));
  state().changed.notify_all();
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
    const Event& event = resolve(hEvent) = {std::make_shared<std::uint64_t>(0), resolve(hStream).capture};
    const auto reach = [time = event.time] {
      const std::lock_guard inner(state().mutex);
      *time = now();
    };
    if (!event.capture) push(resolve(hStream), {reach});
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
    const Event event = resolve(hEvent);
    const auto wait = [event] {
      std::unique_lock lock(state().mutex);
      state().changed.wait(lock, [&] { return *event.time != 0; });
    };
    if (event.capture) resolve(hStream).capture = event.capture;
    if (!event.capture && event.time) push(resolve(hStream), {wait});
    return CUDA_SUCCESS;
  };
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  const std::lock_guard guard(state().mutex);
  resolve(hStream).capture = std::make_shared<Graph>(Graph{++state().captures, mode == CU_STREAM_CAPTURE_MODE_GLOBAL});
  return CUDA_SUCCESS;
}

#undef cuStreamGetCaptureInfo_v2
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream hStream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph* /*graph*/, const CUgraphNode** /*dependencies*/,
                                              std::size_t* /*count*/) {
  const std::lock_guard guard(state().mutex);
  const std::shared_ptr<Graph>& capture = resolve(hStream).capture;
  *status = capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  if (id != nullptr && capture) *id = capture->id;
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
    return capture->is_invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  };
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* phGraphExec, CUgraph hGraph, unsigned long long flags) {
  TRACED(cuGraphInstantiateWithFlags, phGraphExec, hGraph, flags) {
    *phGraphExec = reinterpret_cast<CUgraphExec>(new Graph(*reinterpret_cast<Graph*>(hGraph)));
    return CUDA_SUCCESS;
  };
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  TRACED(cuGraphLaunch, hGraphExec, hStream) {
    const std::lock_guard guard(state().mutex);
    const Graph& graph = *reinterpret_cast<Graph*>(hGraphExec);
    for (Step step : graph.steps) {
      if (step.activity) step.activity->graph = static_cast<std::uint32_t>(graph.id);
      push(resolve(hStream), std::move(step));
    }
    return CUDA_SUCCESS;
  };
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  TRACED(cuGraphDestroy, hGraph) {
    delete reinterpret_cast<Graph*>(hGraph);
    return CUDA_SUCCESS;
  };
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  TRACED(cuGraphExecDestroy, hGraphExec) {
    delete reinterpret_cast<Graph*>(hGraphExec);
    return CUDA_SUCCESS;
  };
}
