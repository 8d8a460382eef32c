#include "cuda/streams/launches.h"

#include "tracer/recorder/process_recorder.h"

namespace oddrank::device {
namespace {

void write_launch(CallId first, std::size_t calls, int device, Watch watch, const Frontier& after,
                  bool is_joint = false) {
  the_recorder.append(format::Lane::kCommunication,
                      format::Launch{.first = first,
                                     .calls = static_cast<std::uint32_t>(calls),
                                     .predecessors = after.size(),
                                     .device = static_cast<std::int16_t>(device),
                                     .watch = watch,
                                     .is_joint = is_joint},
                      after.bytes());
}

}  // namespace

void record_launch(CallId call, GroupId group, Stream stream, Watch watch) {
  write_launch(call, 1, stream.device, watch,
               watch != Watch::kCaptured ? stream_order().add_launch(stream, group, call) : Frontier{});
}

std::vector<CallId> record_calls(std::span<Batch> batches) {
  std::vector<CallId> ids;
  std::vector<CallSpec> specs;
  for (Batch& batch : batches) {
    specs.clear();
    for (const KeptCall& call : batch.calls) specs.push_back(call.whole());
    batch.first = the_recorder.call_together(specs);
    for (CallId offset = 0; batch.first != 0 && offset < specs.size(); ++offset) ids.push_back(batch.first + offset);
  }
  return ids;
}

void record_launches(std::span<const Batch> batches) {
  for (const Batch& batch : batches) {
    Frontier after;
    for (const Stream stream : batch.streams) after.add(stream_order().of_stream(stream));
    if (batch.first != 0)
      write_launch(batch.first, batch.calls.size(), batch.streams.front().device, batch.watch, after,
                   batches.size() > 1);
  }
  for (const Batch& batch : batches) {
    if (batch.first == 0 || batch.watch == Watch::kCaptured) continue;
    for (const Stream stream : batch.streams) stream_order().add_launch(stream, batch.group, batch.first);
  }
}

}  // namespace oddrank::device
