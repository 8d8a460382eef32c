#include "comm/nccl/open_group.h"

namespace oddrank::nccl {

__thread OpenGroup* open_group __attribute__((tls_model("initial-exec"))) = nullptr;

Result run_on_host(const Invocation& call, Op op, const Communicator& owner, const Outlet& outlet) {
  ThreadState& thread = this_thread();
  thread.has_called_nccl = true;
  const CallId id = the_recorder.call({.op = op,
                                       .group = owner.group,
                                       .site = call.site(),
                                       .flags = call_flags::kProvisional,
                                       .parent = thread.served_call});
  const Result result = call.forward();
  if (!is_accepted(result)) {
    // Peers take part in a creation before NCCL can tell that it is wrong.
    call.record_error(id, result, !is_joining(op) || result == kInvalidArgument);
    if (outlet.created != nullptr) retire(*outlet.created);
    return result;
  }
  if (outlet.created != nullptr) {
    expect_handle(outlet.slot, *outlet.created);
    collect_handle(call, *outlet.created);
  }
  const HostCall pending{id, outlet.reporter, outlet.created};
  // Some of NCCL's functions, such as ncclCommSplit from 2.30 on, return success while they are still in progress.
  const bool goes_on = open_group != nullptr || result == kInProgress || is_in_progress(call, *outlet.reporter);
  if (goes_on) the_recorder.done(id, Outcome::kEnqueued);
  if (open_group != nullptr) {
    open_group->host_calls.push_back(pending);
  } else {
    end_on_host(call, pending, goes_on ? kInProgress : kSuccess);
  }
  return result;
}

void end_on_host(const Invocation& call, const HostCall& pending, Result result) {
  if (result == kInProgress) {
    pending.reporter->unfinished_child = pending.created;
    pending.reporter->unfinished = pending.id;
  } else if (result == kSuccess) {
    the_recorder.done(pending.id, Outcome::kCompleted);
    if (pending.created != nullptr) collect_handle(call, *pending.created);
  } else {
    call.record_error(pending.id, result, false);
    if (pending.created != nullptr) stop_expecting(*pending.created);
  }
}

}  // namespace oddrank::nccl
