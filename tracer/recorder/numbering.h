// Numbers a rank's calls, so that they can be matched with those of its peers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tracer/recorder/recorder.h"

namespace oddrank {

// Gives one group's calls the sequence numbers and digests that format::Call describes.
class GroupNumbering {
 public:
  struct Counter {
    std::uint64_t sequence = 0;
    std::uint64_t digest = 0;

    void add(const Counter& gain) {
      sequence += gain.sequence;
      digest += gain.digest;
    }
  };

  void number(const CallSpec& call, format::Call& record) {
    if (call.op == Op::kProbe || call.op == Op::kMatchedReceive) return;
    if (!is_collective(call.op) && (call.peer < 0 || call.tag == kAnyTag)) stop_numbering_receives();
    const Counter gain = gain_of(call);
    if (gain.sequence == 0) {
      record.flags |= call_flags::kUnnumbered;
      return;
    }
    Counter& counter = counter_of(call);
    record.sequence = counter.sequence;
    record.digest = counter.digest + (is_collective(call.op) ? gain.digest : 0);
    counter.add(gain);
  }

  // A digest is a sum, which grows by the same step in each turn of a loop, so the log need not spell it out. For
  // messages nothing more is needed, since only the order within one tag decides which of them pair up.
  [[nodiscard]] Counter gain_of(const CallSpec& call) const {
    const auto kind = static_cast<std::uint64_t>(call.op) << 8 | static_cast<std::uint64_t>(call.reduction);
    if (is_collective(call.op)) return {1, mix(kind << 48, call.agreement)};
    if (is_receive(call.op) && !are_receives_numbered_) return {};
    return {1, mix(0, static_cast<std::uint32_t>(call.tag))};
  }

  Counter& counter_of(const CallSpec& call) {
    if (is_collective(call.op)) return collectives_;
    const std::size_t index = 2 * static_cast<std::size_t>(std::max(call.peer, 0)) + (is_send(call.op) ? 0 : 1);
    if (index >= messages_.size()) messages_.resize(index + 1);
    return messages_[index];
  }

  void stop_numbering_receives() { are_receives_numbered_ = false; }

 private:
  Counter collectives_;
  std::vector<Counter> messages_;
  bool are_receives_numbered_ = true;
};

}  // namespace oddrank
