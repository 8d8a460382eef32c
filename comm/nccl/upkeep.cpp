// Calls on a communicator that move no data: polling it, ending it, and preparing its resources.
#include "comm/nccl/handlers.h"
#include "comm/nccl/open_group.h"

namespace oddrank::nccl {
namespace {

Result run_among_members(const Invocation& call, Op op) {
  Communicator* communicator = find_communicator(call, call.pointer(0));
  return communicator != nullptr ? run_on_host(call, op, *communicator, {communicator}) : call.forward();
}

// A blocking communicator first lets its kernels finish, and then waits for peers that are connected to it.
Result leave(const Invocation& call, Op op) {
  Communicator* communicator = find_communicator(call, call.pointer(0));
  if (communicator == nullptr) return call.forward();
  // The handle is forgotten first, because NCCL may give its address to another thread as soon as it is free.
  if (op == Op::kDestroyGroup) forget_handle(call.pointer(0));
  const SiteId site = call.site();
  the_recorder.leave_group(communicator->group, site);
  const CallId id =
      the_recorder.call({.op = op, .group = communicator->group, .site = site, .flags = call_flags::kBlocking});
  const Result result = call.forward();
  if (op == Op::kDestroyGroup) retire(*communicator);
  the_recorder.done(id, result == kSuccess && open_group == nullptr ? Outcome::kCompleted : Outcome::kDetached);
  return result;
}

Communicator* abandon(const Invocation& call) {
  Communicator* communicator = find_communicator(call, call.pointer(0));
  if (communicator != nullptr) {
    the_recorder.append(format::Lane::kCommunication, format::Abandon{communicator->group, call.site()});
  }
  return communicator;
}

}  // namespace

Result poll_state(const Invocation& call) {
  // The pending work is read first, since NCCL's answer says nothing of work that another thread adds meanwhile.
  Communicator* communicator = find_communicator(call, call.pointer(0));
  const auto late = communicator != nullptr ? communicator->pending_launch.events() : nullptr;
  CallId id = communicator != nullptr ? communicator->unfinished.load() : 0;
  const Result result = call.forward();
  if (result != kSuccess) return result;
  const Result state = *call.pointer<Result>(1);
  if (state != kInProgress) settle(late, state == kSuccess);
  if (id == 0) return result;
  if (state != kInProgress) {
    if (communicator->unfinished.exchange(0) == id)
      end_on_host(call, {id, communicator, communicator->unfinished_child}, state);
  } else if (thread_state != nullptr && thread_state->has_called_nccl && the_recorder.is_poll_record_due()) {
    the_recorder.wait({&id, 1}, WaitMode::kPoll, call.site());
  }
  return result;
}

Result finalize(const Invocation& call) { return leave(call, Op::kFinalizeGroup); }

Result destroy(const Invocation& call) { return leave(call, Op::kDestroyGroup); }

Result abort_communicator(const Invocation& call) {
  Communicator* communicator = abandon(call);
  if (communicator == nullptr) return call.forward();
  forget_handle(call.pointer(0));
  the_recorder.leave_group(communicator->group, call.site());
  const Result result = call.forward();
  retire(*communicator);
  return result;
}

Result revoke(const Invocation& call) {
  abandon(call);
  return call.forward();
}

Result register_window(const Invocation& call) { return run_among_members(call, Op::kWinCreate); }

Result create_device_communicator(const Invocation& call) {
  the_recorder.note(NoteKind::kRemark,
                    "communication that kernels do themselves, through NCCL's device API, is not seen");
  return run_among_members(call, Op::kCreateDeviceGroup);
}

Result suspend(const Invocation& call) { return run_among_members(call, Op::kSuspendGroup); }

Result resume(const Invocation& call) { return run_among_members(call, Op::kResumeGroup); }

Result note_one_sided(const Invocation& call) {
  the_recorder.note(
      NoteKind::kRemark,
      "ncclPutSignal, ncclSignal and ncclWaitSignal are not modelled: a rank that waits in one counts as busy");
  return call.forward();
}

}  // namespace oddrank::nccl
