// What one record costs, beside the least that any recorder pays and beside a system call for each.
// benchmarks/run.py runs this with the log folder set, and prints the table.
#include <benchmark/benchmark.h>
#include <fcntl.h>

#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "tracer/base/environment.h"
#include "tracer/base/file_descriptor.h"
#include "tracer/log/clock.h"
#include "tracer/recorder/recorder.h"

namespace oddrank {
namespace {

using PeerRecord = std::array<std::uint64_t, 8>;

// A collective is two records, entry and completion, through the shipped library's public interface.
template <bool kRepeats>
void record_calls(benchmark::State& state) {
  Recorder& recorder = *oddrank_recorder();
  static const std::array members{0};
  if (!recorder.join({0, 1, "benchmark", identity_flags::kJoined})) return state.SkipWithError("cannot write a log");
  static const GroupId group = recorder.define_group({.key = 1, .api = Api::kMpi, .members = members, .name = "world"});
  const TypeId type = recorder.define_basic_type("f32", 4);
  for (std::int64_t index = 0; state.KeepRunningBatch(2); ++index) {
    CallSpec call{.op = Op::kAllReduce,
                  .group = group,
                  .flags = call_flags::kBlocking,
                  .reduction = Reduction::kSum,
                  .agreement = 8};
    OperandList operands(recorder.scratch());
    operands.add(Role::kData, type, kRepeats ? 2 : index * index);
    operands.attach_to(call);
    recorder.done(recorder.call(call), Outcome::kCompleted);
  }
}

void bare_ring(benchmark::State& state) {
  static std::vector<PeerRecord> ring(settings::kDefaultLogLimitBytes / 2 / sizeof(PeerRecord));
  FastClock clock;
  for (std::uint64_t index = 0; state.KeepRunning(); ++index) {
    ring[index & (ring.size() - 1)] = {clock.now(), index};
    benchmark::ClobberMemory();
  }
}

void write_each(benchmark::State& state) {
  const FileDescriptor file(open(std::getenv(settings::kLogFolder), O_WRONLY | O_TMPFILE, 0600));
  FastClock clock;
  while (state.KeepRunning()) {
    const PeerRecord record{clock.now()};
    if (write(file.get(), &record, sizeof record) < 0) return state.SkipWithError("cannot write");
  }
}

// The first 500,000 records fit the log before it wraps, and so pay for growing the file.
BENCHMARK(record_calls<false>)->Name("growing")->Iterations(500'000);
BENCHMARK(record_calls<false>)->Name("wrapping")->Iterations(600'000);
BENCHMARK(record_calls<false>)->Name("ring")->Iterations(5'000'000);
BENCHMARK(record_calls<true>)->Name("loop")->Iterations(5'000'000);
BENCHMARK(bare_ring)->Iterations(5'000'000);
BENCHMARK(write_each)->Iterations(100'000);

}  // namespace
}  // namespace oddrank

BENCHMARK_MAIN();
