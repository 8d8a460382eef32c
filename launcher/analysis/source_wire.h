// Lists the fields of the aggregator's types that travel in a log source's requests and replies.
#pragma once

#include "launcher/analysis/log_source.h"
#include "launcher/analysis/wire.h"

namespace oddrank::wire {

template <>
struct Fields<RawFrame> {
  static auto of(RawFrame& frame) { return std::tie(frame.kind, frame.file, frame.function, frame.position); }
};

template <>
struct Fields<Blockage> {
  static auto of(Blockage& blockage) { return std::tie(blockage.what, blockage.subject); }
};
template <>
struct Fields<StackSample> {
  static auto of(StackSample& sample) { return std::tie(sample.time, sample.threads, sample.blockages); }
};

template <>
struct Fields<Observation> {
  static auto of(Observation& seen) {
    return std::tie(seen.is_gone, seen.gone_at, seen.is_suspended, seen.native_sample, seen.met_oom_killer);
  }
};

}  // namespace oddrank::wire
