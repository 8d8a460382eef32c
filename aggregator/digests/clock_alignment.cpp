#include "aggregator/digests/clock_alignment.h"

#include <algorithm>

namespace oddrank {
namespace {

// Of many hosts that have left a call, a few say well enough when that was.
constexpr std::size_t kMostReferences = 8;

void gather_estimates(const Series& series, const ClockOffsets& offsets,
                      std::map<ClockId, std::vector<std::int64_t>>& estimates) {
  std::multimap<std::uint64_t, Nanoseconds> references;
  std::size_t count = 0;
  for (const auto& [clock, witness] : series.witnesses) {
    const auto known = offsets.find(clock);
    if (known == offsets.end() || count++ >= kMostReferences) continue;
    for (const Anchor& anchor : witness.anchors)
      references.emplace(anchor.sequence, anchor.time + static_cast<Nanoseconds>(known->second));
  }
  for (const auto& [clock, witness] : series.witnesses) {
    if (offsets.contains(clock)) continue;
    for (const Anchor& anchor : witness.anchors) {
      for (auto [reference, end] = references.equal_range(anchor.sequence); reference != end; ++reference) {
        estimates[clock].push_back(static_cast<std::int64_t>(reference->second - anchor.time));
      }
    }
  }
}

}  // namespace

void align_clocks(const Tally& tally, ClockOffsets& offsets) {
  for (std::size_t known = 0; known != offsets.size();) {
    known = offsets.size();
    std::map<ClockId, std::vector<std::int64_t>> estimates;
    for (const auto& [key, series] : tally.series) gather_estimates(series, offsets, estimates);
    for (auto& [clock, values] : estimates) {
      const auto median = values.begin() + std::ssize(values) / 2;
      std::ranges::nth_element(values, median);
      offsets.emplace(clock, *median);
    }
  }
}

}  // namespace oddrank
