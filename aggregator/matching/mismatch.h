// Keeps the differences between paired calls, with the calls around them, and folds repeats of one bug.
#pragma once

#include <algorithm>
#include <vector>

#include "aggregator/matching/comparison.h"

namespace oddrank {

// Enough to recognise a call when it comes round again.
struct Footprint {
  Op op;
  const RawStack* site;

  static Footprint of(const Call& call) { return {call.op, call.site}; }
  bool operator==(const Footprint&) const = default;
};

struct Mismatch {
  Difference difference;
  std::vector<Footprint> before;  // the calls that all members agreed on, oldest first
  std::vector<Calls> after;       // what the members did next
  std::uint64_t repeats = 0;

  [[nodiscard]] const Call& odd_call() const { return *difference.sides.front().front(); }
  [[nodiscard]] const Call& usual_call() const { return *difference.sides.back().front(); }

  // Whether all members had made this call together before.
  [[nodiscard]] bool is_familiar(const Call& call) const {
    return std::ranges::count(before, Footprint::of(call)) != 0;
  }

  // Whether the ranks are still at the same place in the program, so that later calls can be compared.
  [[nodiscard]] bool is_in_step() const {
    if (difference.severity != Severity::kError || !is_collective(odd_call().op)) return true;
    if (difference.aspect == Aspect::kMembers || difference.aspect == Aspect::kHistory) return false;
    return std::ranges::all_of(difference.sides, [&](const Calls& side) {
      return Footprint::of(*side.front()) == Footprint::of(usual_call());
    });
  }

  // The moment from which two ranks disagreed.
  [[nodiscard]] Nanoseconds time() const {
    Nanoseconds latest = 0;
    for (const Calls& side : difference.sides) latest = std::max(latest, std::ranges::min(side, {}, &Call::time)->time);
    return latest;
  }

  // One wrong value shows in every call that it is passed to, and a wrong line each time that it runs.
  [[nodiscard]] bool is_repeated_by(const Difference& later) const {
    const Call& later_call = *later.sides.front().front();
    if (later.aspect != difference.aspect || later.severity != difference.severity) return false;
    if (later.aspect == Aspect::kPurpose) return false;
    return later_call.site == odd_call().site || (!later.culprits.empty() && later.culprits == difference.culprits);
  }
};

// Keeps the first of each kind of mismatch, and counts the rest.
class MismatchList {
 public:
  // Returns the new entry, or null if the difference was only counted.
  Mismatch* add(Difference difference) {
    constexpr std::size_t kMaxEntries = 32;
    auto known = std::ranges::find_if(
        entries_, [&](const Mismatch& entry) { return !entry.is_in_step() || entry.is_repeated_by(difference); });
    if (known != entries_.end()) {
      ++known->repeats;
      // Messages between different ranks pair up in the order that their logs are read.
      if (!is_collective(known->odd_call().op) && Mismatch{difference}.time() < known->time())
        known->difference = std::move(difference);
      return nullptr;
    }
    // Lesser findings must not crowd out the errors.
    if (entries_.size() >= (difference.severity == Severity::kError ? 2 : 1) * kMaxEntries) return nullptr;
    return &entries_.emplace_back(Mismatch{std::move(difference)});
  }

  [[nodiscard]] std::vector<Mismatch>& entries() { return entries_; }
  [[nodiscard]] bool empty() const { return entries_.empty(); }

 private:
  std::vector<Mismatch> entries_;
};

}  // namespace oddrank
