// Sorts calls into sides that agree within themselves, and blames the ranks outside the majority.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "aggregator/matching/comparison.h"
#include "aggregator/matching/type_signature.h"

namespace oddrank {

template <class Item>
struct Partition {
  std::vector<std::vector<Item>> sides;  // the smallest first
  Ranks culprits;                        // all but the largest side, unless there is a tie
};

template <class Item>
Ranks ranks_among(const std::vector<Item>& items) {
  Ranks ranks;
  ranks.reserve(items.size());
  for (const Item& item : items) ranks.push_back(item->rank);
  return ranks;
}

// Each item points to something with a rank. Returns nothing if all items agree.
template <class Item, class Agree>
std::optional<Partition<Item>> partition_by(const std::vector<Item>& items, Agree agree) {
  if (std::ranges::all_of(items, [&](const Item& item) { return agree(*items.front(), *item); })) return std::nullopt;
  Partition<Item> sorted;
  auto& [sides, culprits] = sorted;
  for (const Item& item : items) {
    const auto side =
        std::ranges::find_if(sides, [&](const std::vector<Item>& other) { return agree(*other.front(), *item); });
    (side != sides.end() ? *side : sides.emplace_back()).push_back(item);
  }
  std::ranges::stable_sort(sides, {}, &std::vector<Item>::size);
  if (sides[sides.size() - 2].size() == sides.back().size()) return sorted;
  for (const std::vector<Item>& side : std::span(sides).first(sides.size() - 1)) {
    for (const Item& item : side) culprits.push_back(item->rank);
  }
  std::ranges::sort(culprits);
  culprits.erase(std::unique(culprits.begin(), culprits.end()), culprits.end());
  return sorted;
}

template <class Agree>
std::optional<Difference> partition_calls(const Calls& calls, Aspect aspect, Agree agree) {
  std::optional<Partition<CallPtr>> sorted = partition_by(calls, agree);
  if (!sorted) return std::nullopt;
  return Difference{.aspect = aspect, .sides = std::move(sorted->sides), .culprits = std::move(sorted->culprits)};
}

inline void classify(Difference& difference, Fit fit) {
  difference.aspect = fit == Fit::kOtherType  ? Aspect::kType
                      : fit == Fit::kRawBytes ? Aspect::kRawBytes
                      : fit == Fit::kSynonyms ? Aspect::kSynonyms
                                              : Aspect::kCount;
  difference.severity = fit <= Fit::kRawBytes ? Severity::kWarning : Severity::kError;
}

}  // namespace oddrank
