// Sorts calls into those that agree with each other, and lets the majority decide.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "aggregator/comparison.h"
#include "aggregator/type_signature.h"

namespace oddrank {

// Nothing if all agree.
template <class Agree>
std::optional<Difference> take_sides(const Calls& calls, Aspect aspect, Agree agree) {
  if (std::ranges::all_of(calls, [&](const CallPtr& call) { return agree(*calls.front(), *call); })) {
    return std::nullopt;
  }
  Difference difference{.aspect = aspect};
  std::vector<Calls>& sides = difference.sides;
  for (const CallPtr& call : calls) {
    const auto side = std::ranges::find_if(sides, [&](const Calls& other) { return agree(*other.front(), *call); });
    (side != sides.end() ? *side : sides.emplace_back()).push_back(call);
  }
  std::ranges::stable_sort(sides, {}, &Calls::size);
  if (sides[sides.size() - 2].size() < sides.back().size()) {
    for (const Calls& side : std::span(sides).first(sides.size() - 1)) {
      for (const CallPtr& call : side) difference.culprits.push_back(call->rank);
    }
    std::ranges::sort(difference.culprits);
    difference.culprits.erase(std::unique(difference.culprits.begin(), difference.culprits.end()),
                              difference.culprits.end());
  }
  return difference;
}

inline void classify(Difference& difference, Fit fit) {
  difference.aspect = fit == Fit::kOtherType  ? Aspect::kType
                      : fit == Fit::kRawBytes ? Aspect::kRawBytes
                                              : Aspect::kCount;
  difference.severity = fit == Fit::kRawBytes ? Severity::kWarning : Severity::kError;
}

}  // namespace oddrank
