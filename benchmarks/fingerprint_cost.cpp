// The CPU's fingerprint of 512 MiB, beside merely reading as much.
#include <benchmark/benchmark.h>

#include <cstdint>
#include <vector>

#include "tracer/values/fingerprint.h"

namespace oddrank::values {
namespace {

constexpr long long kBytes = 1LL << 29;

// Ordinary numbers, as whichever type they are read.
const std::vector<std::uint64_t>& memory() {
  static const std::vector<std::uint64_t> words(kBytes / 8, 0x3C123C343C563C78ULL);
  return words;
}

#if defined(__x86_64__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
std::uint64_t
add_up(const std::vector<std::uint64_t>& words) {
  std::uint64_t sum = 0;
  for (const std::uint64_t word : words) sum += word;
  return sum;
}

void reading(benchmark::State& state) {
  const std::vector<std::uint64_t>& words = memory();
  while (state.KeepRunning()) benchmark::DoNotOptimize(add_up(words));
}

template <Element kElement>
void fingerprinting(benchmark::State& state) {
  const TensorView view{memory().data(), kElement, 1, {kBytes / bytes_of(kElement)}, {1}};
  while (state.KeepRunning()) benchmark::DoNotOptimize(fingerprint(view, available_instructions()));
}

BENCHMARK(reading)->Iterations(5);
BENCHMARK(fingerprinting<Element::kF32>)->Name("fingerprint of f32")->Iterations(5);
BENCHMARK(fingerprinting<Element::kBf16>)->Name("fingerprint of bf16")->Iterations(5);
BENCHMARK(fingerprinting<Element::kF16>)->Name("fingerprint of f16")->Iterations(5);
BENCHMARK(fingerprinting<Element::kF64>)->Name("fingerprint of f64")->Iterations(5);
BENCHMARK(fingerprinting<Element::kI64>)->Name("fingerprint of i64")->Iterations(2);

}  // namespace
}  // namespace oddrank::values

BENCHMARK_MAIN();
