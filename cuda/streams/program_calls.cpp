#include "cuda/streams/program_calls.h"

#include "cuda/streams/driver.h"
#include "cuda/streams/event_watch.h"
#include "cuda/streams/graphs.h"
#include "tracer/recorder/process_recorder.h"
#include "tracer/recorder/thread_state.h"

namespace oddrank::device {

Stream ProgramCall::stream(std::size_t argument) const {
  const void* handle = arguments_[argument] == nullptr && is_per_thread_ ? Stream::per_thread() : arguments_[argument];
  return {handle, Stream::is_default(handle) ? device_ : kUnknownDevice};
}

void ProgramCall::begin(Action action, std::array<void*, 2> arguments, bool is_per_thread, int device) {
  action_ = action;
  arguments_ = arguments;
  is_per_thread_ = is_per_thread;
  device_ = device;
  awaited_ = {};
  StreamOrder& order = stream_order();
  switch (action) {
    case Action::kCopyToHost:
    case Action::kQueryStream:
    case Action::kSynchronizeStream: awaited_ = order.of_stream(stream(0)); break;
    case Action::kQueryEvent:
    case Action::kSynchronizeEvent: awaited_ = order.of_event(arguments[0]); break;
    case Action::kSynchronizeDevice: awaited_ = order.of_device(device_); break;
    case Action::kDestroyStream: order.forget_stream(arguments[0]); break;
    case Action::kDestroyEvent: order.forget_event(arguments[0]); break;
    case Action::kEndCapture: capture_ = close_capture(stream(0)); break;
    case Action::kDestroyGraph: forget_graph(arguments[0]); break;
    case Action::kResetDevice: forget_events_on(device_); break;
    default: break;
  }
  const bool is_query = action == Action::kQueryStream || action == Action::kQueryEvent;
  if (!awaited_.empty() && !is_query) begin_wait(awaited_, WaitMode::kAll, the_recorder.caller_site());
}

void ProgramCall::end(int result) {
  if (action_ == Action::kQueryStream || action_ == Action::kQueryEvent) return end_query(result);
  if (!awaited_.empty()) end_wait(awaited_, result == kSuccess && action_ != Action::kCopyToHost);
  const auto written_to = [&](std::size_t argument) {
    return result == kSuccess && arguments_[argument] != nullptr ? *static_cast<void**>(arguments_[argument]) : nullptr;
  };
  if (action_ == Action::kEndCapture) keep_capture(capture_, written_to(1));
  if (result != kSuccess) return;
  switch (action_) {
    case Action::kSynchronizeEvent: stream_order().forget_event(arguments_[0]); break;
    case Action::kRecordEvent: stream_order().record_event(arguments_[0], stream(1)); break;
    case Action::kWaitForEvent: stream_order().wait_for_event(stream(0), arguments_[1]); break;
    case Action::kBeginCapture: open_capture(stream(0)); break;
    case Action::kDeriveGraph: derive_graph(written_to(0), arguments_[1]); break;
    case Action::kUpdateGraph: derive_graph(arguments_[0], arguments_[1]); break;
    case Action::kLaunchGraph:
      if (holds_calls(arguments_[0]))
        record_replay(arguments_[0], {stream(1).handle, device_}, the_recorder.caller_site());
      break;
    default: break;
  }
}

void ProgramCall::end_query(int result) {
  // A watchdog's polling says nothing about the program.
  if (awaited_.empty() || thread_state == nullptr || !thread_state->has_called_nccl) return;
  if (result == kSuccess) {
    begin_wait(awaited_, WaitMode::kAll, 0);
    end_wait(awaited_, true);
    if (action_ == Action::kQueryEvent) stream_order().forget_event(arguments_[0]);
  } else if (result == kNotReady && the_recorder.is_poll_record_due()) {
    begin_wait(awaited_, WaitMode::kPoll, the_recorder.caller_site());
  }
}

}  // namespace oddrank::device
