// Writes one rank as a process in a Perfetto trace.
#pragma once

#include <functional>

#include "report/perfetto/call_span.h"
#include "report/perfetto/trace_writer.h"
#include "tracer/log/selection.h"
#include "tracer/reader/operator_trace.h"

namespace oddrank::perfetto {

struct RankRecords {
  Rank rank = 0;
  std::string host;
  ThreadId main_thread = 0;
  const OperatorTrace& operators;
  std::vector<CallSpanPtr> calls;
  std::vector<Event> others;  // events of devices, of memory and of the life cycle
  // From the rank's clock to the trace's.
  std::function<Nanoseconds(Nanoseconds)> to_trace_time;
  // Gives a group a number that is the same on all its members.
  std::function<std::uint64_t(const Group&)> number_of;
  // "train.py:41", or empty.
  std::function<std::string(const RawStack&)> place_of;
};

// Whether the event belongs in `RankRecords::others`.
bool is_drawn_beside_calls(const Event& event);

// Returns how many slices it has written.
std::size_t write_rank(TraceWriter& writer, const RankRecords& records, const NumberSet& steps);

}  // namespace oddrank::perfetto
