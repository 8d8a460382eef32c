#include "aggregator/explain/drift.h"

#include <algorithm>

namespace oddrank {
namespace {

const Call* next_call_of(const Mismatch& mismatch, Rank rank) {
  if (mismatch.after.empty()) return nullptr;
  const auto own = std::ranges::find(mismatch.after.front(), rank, &Call::rank);
  return own != mismatch.after.front().end() ? own->get() : nullptr;
}

// A branch on the rank puts the same call on two lines, so the arguments have to tell it as well.
bool is_same_call(const Call& one, const Call& other) {
  return one.op == other.op && (one.site == other.site || (one.operands == other.operands && one.peer == other.peer &&
                                                           one.reduction == other.reduction));
}

}  // namespace

Drift drift_of(const Mismatch& mismatch) {
  if (mismatch.difference.sides.size() != 2) return Drift::kUnknown;
  const Call& odd = mismatch.odd_call();
  const Call& usual = mismatch.usual_call();
  const Call* odd_next = next_call_of(mismatch, odd.rank);
  const Call* usual_next = next_call_of(mismatch, usual.rank);
  const bool is_ahead = usual_next != nullptr && is_same_call(*usual_next, odd) && !is_same_call(*usual_next, usual);
  if (is_ahead && odd_next != nullptr && is_same_call(*odd_next, usual) && odd.site != usual.site) {
    // In a loop of two calls, skipping one looks the same. Only a swap brings the ranks back into step.
    const auto is_in_step = [&](const Calls& calls) { return !compare_collectives(calls); };
    if (mismatch.after.size() < 2 || is_in_step(mismatch.after[1])) return Drift::kSwapped;
  }
  // Between two equal sides, one's skipped call is the other's extra call.
  if (mismatch.difference.culprits.empty()) return Drift::kUnknown;

  const std::vector<Footprint>& before = mismatch.before;
  const std::array usual_then_odd{Footprint::of(usual), Footprint::of(odd)};
  if ((is_ahead && usual_next->site == odd.site) ||
      std::search(before.begin(), before.end(), usual_then_odd.begin(), usual_then_odd.end()) != before.end())
    return Drift::kSkipped;
  return mismatch.is_familiar(odd) && !mismatch.is_familiar(usual) ? Drift::kRepeated : Drift::kUnknown;
}

}  // namespace oddrank
