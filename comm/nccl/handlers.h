// Declares the handlers of NCCL's functions. A handler forwards the call exactly once, and returns NCCL's result.
#pragma once

#include "comm/nccl/invocation.h"

namespace oddrank::nccl {

struct Transfer {
  Op op;
  std::uint64_t count;
  unsigned type;
  Reduction reduction;
  int peer;
  Handle communicator;
  const void* stream;
};

constexpr bool reduces(Op op) { return op == Op::kAllReduce || op == Op::kReduce || op == Op::kReduceScatter; }
constexpr bool names_peer(Op op) { return is_rooted(op) || !is_collective(op); }

// transfers.cpp
Result transfer(const Invocation& call, const Transfer& arguments);
Result start_group(const Invocation& call);
Result end_group(const Invocation& call);
Result simulate_group(const Invocation& call);

// creation.cpp
Result init_rank(const Invocation& call);
Result init_scalable(const Invocation& call);
Result init_all(const Invocation& call);
Result split(const Invocation& call);
Result shrink(const Invocation& call);
Result get_growth_id(const Invocation& call);
Result grow(const Invocation& call);

// upkeep.cpp
Result poll_state(const Invocation& call);
Result finalize(const Invocation& call);
Result destroy(const Invocation& call);
Result abort_communicator(const Invocation& call);
Result revoke(const Invocation& call);
Result register_window(const Invocation& call);
Result create_device_communicator(const Invocation& call);
Result suspend(const Invocation& call);
Result resume(const Invocation& call);
Result note_one_sided(const Invocation& call);

}  // namespace oddrank::nccl
