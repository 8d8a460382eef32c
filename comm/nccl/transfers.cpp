// Collectives and messages, alone and in groups.
#include <algorithm>
#include <cstdlib>
#include <deque>
#include <memory>
#include <utility>

#include "comm/nccl/handlers.h"
#include "comm/nccl/open_group.h"
#include "cuda/streams/driver.h"
#include "cuda/streams/event_watch.h"
#include "cuda/streams/graphs.h"

namespace oddrank::nccl {
namespace {

using device::Batch;
using device::KeptCall;
using device::Stream;

// Whether the transfer communicates. NCCL refuses a peer that is out of range, and drops an empty collective.
bool takes_part(const Transfer& transfer, const Communicator& communicator) {
  const bool has_valid_peer = !names_peer(transfer.op) || (transfer.peer >= 0 && transfer.peer < communicator.size);
  return has_valid_peer && (transfer.count != 0 || !is_collective(transfer.op));
}

TypeId type_of(const Transfer& transfer, const Communicator& communicator) {
  if (transfer.type < kTypes.size()) return communicator.types[transfer.type];
  return the_recorder.define_basic_type("type " + std::to_string(transfer.type), 1);
}

[[gnu::always_inline]] inline KeptCall describe(const Invocation& call, const Transfer& transfer,
                                                const Communicator& communicator, const ThreadState& thread) {
  const std::uint64_t bytes = transfer.count * (transfer.type < kTypes.size() ? kTypes[transfer.type].bytes : 1);
  return {{.op = transfer.op,
           .group = communicator.group,
           .site = call.site(thread),
           .flags = call_flags::kOnDevice,
           .reduction = transfer.reduction,
           .peer = transfer.peer,
           .agreement = bytes << 24 ^ static_cast<std::uint32_t>(transfer.peer) << 4 ^
                        (reduces(transfer.op) ? transfer.type : 0),
           .parent = thread.served_call},
          {.type = type_of(transfer, communicator), .count = static_cast<std::int64_t>(transfer.count)}};
}

// Returns how the launch will be followed. A launch that is still in progress adds its event to `late`.
Watch close_bracket(device::EventBracket& events, CallId first, std::size_t calls, Result result, LateEvents& late) {
  if (result == kSuccess) return events.close(first, calls) ? Watch::kEvents : Watch::kNone;
  const std::shared_ptr<device::LateEvent> event = events.close_later(first, calls);
  if (event) late.push_back(event);
  return event ? Watch::kEvents : Watch::kNone;
}

Result launch_alone(const Invocation& call, Communicator& communicator, const KeptCall& kept, Stream stream,
                    ThreadState& thread) {
  CallSpec spec = kept.whole();
  // The call may block for long, and is then compared with its peers' before its launch is recorded.
  const bool is_captured = device::is_capturing(stream.handle);
  spec.flags |= call_flags::kProvisional | (is_captured ? call_flags::kCaptured : 0);
  const CallId id = the_recorder.call(spec);
  if (id == 0) return call.forward();

  device::EventBracket events;
  if (!is_captured) events.open({&stream, 1});
  const CallId outer_cause = std::exchange(thread.cause, id);
  const Result result = call.forward();
  thread.cause = outer_cause;
  if (!is_accepted(result)) {
    call.record_error(id, result, true);
    return result;
  }
  LateEvents late;
  device::record_launch(id, spec.group, stream,
                        is_captured ? Watch::kCaptured : close_bracket(events, id, 1, result, late));
  if (!late.empty()) communicator.pending_launch.set(std::make_shared<LateEvents>(std::move(late)));
  if (is_captured) device::add_to_capture({spec.group, {stream}, {kept}});
  return result;
}

Result add_to_group(const Invocation& call, Communicator& communicator, KeptCall kept, Stream stream) {
  OpenGroup& group = *open_group;
  const Result result = call.forward();
  group.has_refusal |= !is_accepted(result);
  if (!is_accepted(result)) return result;

  const auto index = static_cast<std::size_t>(std::ranges::find(group.batches, kept.spec.group, &Batch::group) -
                                              group.batches.begin());
  if (index == group.batches.size()) {
    const Watch watch = device::is_capturing(stream.handle) ? Watch::kCaptured : Watch::kNone;
    group.batches.push_back({.group = kept.spec.group, .watch = watch});
    group.communicators.push_back(&communicator);
  }
  Batch& batch = group.batches[index];
  if (batch.watch == Watch::kCaptured) kept.spec.flags |= call_flags::kCaptured;
  if (std::ranges::count(batch.streams, stream.handle, &Stream::handle) == 0) batch.streams.push_back(stream);
  if (is_collective(kept.spec.op)) {
    const auto previous = std::find_if(batch.calls.rbegin(), batch.calls.rend(),
                                       [](const KeptCall& other) { return is_collective(other.spec.op); });
    kept.spec.tag = previous != batch.calls.rend() ? previous->spec.tag + 1 : 0;
  }
  batch.calls.push_back(kept);
  return result;
}

void note_unclosed_group() {
  if (open_group == nullptr || open_group->batches.empty()) return;
  the_recorder.note(NoteKind::kRemark, "an ncclGroupStart had no ncclGroupEnd, so the calls after it never ran");
}

// Null unless this call ends the outermost group.
std::unique_ptr<OpenGroup> close_group() {
  if (open_group == nullptr || --open_group->depth > 0) return nullptr;

  return std::unique_ptr<OpenGroup>(std::exchange(open_group, nullptr));
}

Result launch_group(const Invocation& call, OpenGroup& group) {
  std::vector<CallId> awaited = device::record_calls(group.batches);
  const std::size_t device_calls = awaited.size();
  for (const HostCall& pending : group.host_calls) awaited.push_back(pending.id);
  if (awaited.empty()) return call.forward();

  std::deque<device::EventBracket> events(group.batches.size());
  for (std::size_t index = 0; index < group.batches.size(); ++index) {
    if (group.batches[index].watch != Watch::kCaptured) events[index].open(group.batches[index].streams);
  }
  // The first use of a connection blocks the host until the peer has made its call.
  ThreadState& thread = this_thread();
  the_recorder.wait(awaited, WaitMode::kAll, call.site());
  const CallId outer_cause = std::exchange(thread.cause, awaited.front());
  const Result result = call.forward();
  thread.cause = outer_cause;
  the_recorder.resume(!is_accepted(result));

  for (const HostCall& pending : group.host_calls) end_on_host(call, pending, result);
  if (!is_accepted(result)) {
    for (const CallId id : std::span(awaited).first(device_calls)) call.record_error(id, result, false);
    return result;
  }
  LateEvents late;
  for (std::size_t index = 0; index < group.batches.size(); ++index) {
    Batch& batch = group.batches[index];
    if (batch.watch == Watch::kCaptured) {
      device::add_to_capture(batch);
    } else {
      batch.watch = close_bracket(events[index], batch.first, batch.calls.size(), result, late);
    }
  }
  device::record_launches(group.batches);
  if (late.empty()) return result;
  // NCCL makes all of a group's launches before any of its communicators says that it is ready.
  const auto shared = std::make_shared<LateEvents>(std::move(late));
  for (Communicator* communicator : group.communicators) communicator->pending_launch.set(shared);
  return result;
}

}  // namespace

Result transfer(const Invocation& call, const Transfer& arguments) {
  Communicator* communicator = find_communicator(call, arguments.communicator);
  if (communicator == nullptr || !takes_part(arguments, *communicator)) {
    const Result result = call.forward();
    if (open_group != nullptr) open_group->has_refusal |= !is_accepted(result);
    if (communicator == nullptr && is_accepted(result)) {
      the_recorder.note(NoteKind::kHiddenCalls,
                        "calls on an NCCL communicator whose creation was not seen were not recorded");
    }
    return result;
  }
  ThreadState& thread = this_thread();
  thread.has_served = thread.has_called_nccl = true;
  const KeptCall kept = describe(call, arguments, *communicator, thread);
  const Stream stream{arguments.stream, communicator->device};
  communicator->pending_launch.give_up();
  return open_group != nullptr ? add_to_group(call, *communicator, kept, stream)
                               : launch_alone(call, *communicator, kept, stream, thread);
}

Result start_group(const Invocation& call) {
  const Result result = call.forward();
  if (result != kSuccess) return result;
  if (open_group == nullptr) open_group = new OpenGroup;
  static const bool is_exit_watched = std::atexit(note_unclosed_group) == 0;
  static_cast<void>(is_exit_watched);
  ++open_group->depth;
  return result;
}

// NCCL drops the whole group if it has refused one call.
Result end_group(const Invocation& call) {
  const std::unique_ptr<OpenGroup> group = close_group();
  if (group && group->has_refusal) group->batches.clear();
  return group ? launch_group(call, *group) : call.forward();
}

Result simulate_group(const Invocation& call) {
  const std::unique_ptr<OpenGroup> group = close_group();
  if (group) group->batches.clear();
  return group ? launch_group(call, *group) : call.forward();
}

}  // namespace oddrank::nccl
