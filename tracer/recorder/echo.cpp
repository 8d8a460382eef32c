#include "tracer/recorder/echo.h"

#include <algorithm>

namespace oddrank {

void Echo::observe(LogWriter& log, CallId& last_id, const Key& key, std::span<const NativeFrame> frames,
                   const CallSpec& spec, GroupNumbering& numbering) {
  const std::size_t calls = log.calls_in_turn();
  const auto is_as_before = [&](const Call& call) { return call.key == key && call.spec.site == spec.site; };
  const bool goes_on = &log == log_ && log.mark() == mark_ + 2 && observed_ < 2 * calls &&
                       (observed_ < calls || is_as_before(turn_[observed_ - calls]));
  if (!goes_on) observed_ = 0;
  log_ = &log;
  last_id_ = &last_id;
  mark_ = log.mark();
  expected_ = nullptr;
  if (calls == 0) return;
  last_ = &turn_[calls - 1];
  Call& call = turn_[observed_ % calls];
  call.key = key;
  auto& stack = (*stacks_)[observed_ % calls];
  call.frames = {stack.begin(), std::ranges::copy(frames, stack.begin()).out};
  call.counter = &numbering.counter_of(spec);
  call.gain = numbering.gain_of(spec);
  call.spec = spec;
  call.spec.operands = {};
  if (++observed_ == 2 * calls) expected_ = turn_.data();
}

}  // namespace oddrank
