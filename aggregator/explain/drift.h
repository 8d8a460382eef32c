// Tells from the calls around a mismatch whether a rank skipped, repeated or swapped a call.
#pragma once

#include <algorithm>

#include "aggregator/matching/mismatch.h"

namespace oddrank {

// How the smallest side of a mismatch came to be at another call than the largest.
enum class Drift : std::uint8_t {
  kUnknown,
  kSwapped,   // it makes the same calls in another order
  kSkipped,   // it is at the call that follows
  kRepeated,  // it is at a call that all have made before, and the others at a new one
};

Drift drift_of(const Mismatch& mismatch);

// Whether each side goes on to make the call that the other made first, as judged by `is_same`.
template <class Same>
bool are_swapped(const Mismatch& mismatch, Same is_same) {
  const auto makes_later = [&](const Call& caller, const Call& model) {
    return std::ranges::any_of(mismatch.after, [&](const Calls& calls) {
      const auto own = std::ranges::find(calls, caller.rank, &Call::rank);
      return own != calls.end() && is_same(**own, model);
    });
  };
  return makes_later(mismatch.odd_call(), mismatch.usual_call()) &&
         makes_later(mismatch.usual_call(), mismatch.odd_call());
}

}  // namespace oddrank
