// Records that calls have gone to a device, and what they come after.
#pragma once

#include <span>
#include <vector>

#include "cuda/streams/stream_order.h"
#include "tracer/recorder/recorder.h"

namespace oddrank::device {

// A call with the one operand that NCCL's have, so that it can be kept until a group ends or a graph runs.
struct KeptCall {
  CallSpec spec;
  format::Operand operand;

  [[nodiscard]] CallSpec whole() const {
    CallSpec call = spec;
    call.operands = std::as_bytes(std::span(&operand, 1));
    return call;
  }
};

// The calls of one communicator that run as one kernel.
struct Batch {
  GroupId group = 0;
  std::vector<Stream> streams;
  std::vector<KeptCall> calls;
  CallId first = 0;
  Watch watch = Watch::kNone;
};

void record_launch(CallId call, GroupId group, Stream stream, Watch watch);

// Records the calls of each batch, and gives the batch its ids. Returns the ids of all the calls.
std::vector<CallId> record_calls(std::span<Batch> batches);
// Records one launch for each batch. NCCL chooses their order, so none is recorded as following another.
void record_launches(std::span<const Batch> batches);

}  // namespace oddrank::device
