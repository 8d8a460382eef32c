// What a thread has asked for since ncclGroupStart. Nothing runs, or blocks, before the outermost end.
#pragma once

#include <vector>

#include "comm/nccl/communicators.h"
#include "comm/nccl/plugin.h"
#include "tracer/device/launches.h"

namespace oddrank::nccl {

// A call that the host carries out with its peers, such as a communicator's creation.
struct HostCall {
  CallId id;
  Communicator* owner;    // which reports on it, if it does not block
  Communicator* created;  // or null
};

struct OpenGroup {
  int depth = 0;
  bool has_refusal = false;
  std::vector<device::Batch> batches;
  std::vector<std::vector<Ticket>> tickets;  // for each call of each batch
  std::vector<HostCall> host_calls;
};

// Null outside a group.
extern __thread OpenGroup* open_group __attribute__((tls_model("initial-exec")));

// Records the call around forwarding it. `slot` is where NCCL puts the handle of `created`.
Result run_on_host(const Invocation& call, Op op, Communicator& owner, Communicator* created = nullptr,
                   Handle* slot = nullptr);
void end_on_host(const Invocation& call, const HostCall& pending, Result result);

}  // namespace oddrank::nccl
