// Collects the calls that a thread has made since ncclGroupStart. None runs or blocks before the outermost end.
#pragma once

#include <vector>

#include "comm/nccl/communicators.h"
#include "cuda/streams/launches.h"

namespace oddrank::nccl {

// A call that the host carries out with its peers, such as a communicator's creation.
struct HostCall {
  CallId id;
  Communicator* reporter;  // the communicator that the program polls if the call does not block
  Communicator* created;   // the communicator that the call creates, or null
};

// Where the results of a HostCall appear.
struct Outlet {
  Communicator* reporter;
  Communicator* created = nullptr;
  Handle* slot = nullptr;  // where NCCL puts the new communicator's handle
};

struct OpenGroup {
  int depth = 0;
  bool has_refusal = false;
  std::vector<device::Batch> batches;
  std::vector<Communicator*> communicators;  // of each batch
  std::vector<HostCall> host_calls;
};

// Null outside a group.
extern __thread OpenGroup* open_group __attribute__((tls_model("initial-exec")));

// Records the call, as one on `owner`, around forwarding it.
Result run_on_host(const Invocation& call, Op op, const Communicator& owner, const Outlet& outlet);
void end_on_host(const Invocation& call, const HostCall& pending, Result result);

}  // namespace oddrank::nccl
