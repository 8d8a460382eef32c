// Records the calls of a loop of blocking calls by seeing that each is the one made a turn before.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "tracer/log/writer.h"
#include "tracer/recorder/native_stack.h"
#include "tracer/recorder/numbering.h"

namespace oddrank {

// Belongs to one thread. While the log's loop holds nothing but that thread's calls, this notes them for one turn, and
// sees the same calls give the predicted records in a second. From then on, the same calls can give no other records,
// so none is put together. Any other record ends that, and so does LogWriter::interrupt.
class Echo {
 public:
  // All that decides what a call's record says, except for its numbers and its outer frames. Unused words are zero.
  using Key = std::array<std::uint64_t, 14>;

  struct Call {
    Key key;
    std::span<const NativeFrame> frames;
    GroupNumbering::Counter* counter;
    GroupNumbering::Counter gain;
    CallSpec spec;  // without its operands
  };

  // Takes note of a call whose two records have just been written. The caller holds the communication lane's lock.
  void observe(LogWriter& log, CallId& last_id, const Key& key, std::span<const NativeFrame> frames,
               const CallSpec& spec, GroupNumbering& numbering);

  // Null unless a loop in this log is being echoed.
  [[nodiscard]] const Call* expected_in(const LogWriter* log) const { return log == log_ ? expected_ : nullptr; }

  // Records the expected call, and returns its id. Returns 0 if it has to be recorded in full.
  [[gnu::always_inline]] CallId begin_call(const Call& call, GroupNumbering::Counter& before) {
    const auto held = log_->hold(format::Lane::kCommunication);
    // Ids leave out 0 when they wrap, which no loop predicts.
    if (expected_ != &call || *last_id_ == ~CallId{0} || !log_->append_as_predicted(mark_)) [[unlikely]] {
      expected_ = nullptr;
      return 0;
    }
    before = *call.counter;
    call.counter->add(call.gain);
    return ++*last_id_;
  }

  // Records that the call has completed. Returns false if that has to be recorded in full.
  [[gnu::always_inline]] bool end_call(const Call& call) {
    const auto held = log_->hold(format::Lane::kCommunication);
    if (expected_ != &call || !log_->append_as_predicted(mark_ + 1)) [[unlikely]] {
      return false;
    }
    mark_ += 2;
    expected_ = &call != last_ ? &call + 1 : turn_.data();
    return true;
  }

 private:
  // In a Loop, each record's header is one word.
  static constexpr std::size_t kMostCalls =
      format::Loop::kMaxWords / (2 + (sizeof(format::Call) + sizeof(format::Done)) / format::kWordBytes);
  using Stacks = std::array<std::array<NativeFrame, kMaxNativeFrames>, kMostCalls>;

  LogWriter* log_ = nullptr;
  CallId* last_id_ = nullptr;
  std::uint64_t mark_ = 0;  // the log's, after the last call that was observed or echoed
  const Call* expected_ = nullptr;
  const Call* last_ = nullptr;
  std::size_t observed_ = 0;  // calls in a row
  // Nothing is allocated later, since a signal handler that jumped out of malloc would leave the heap locked.
  std::array<Call, kMostCalls> turn_{};
  std::unique_ptr<Stacks> stacks_ = std::make_unique_for_overwrite<Stacks>();
};

}  // namespace oddrank
