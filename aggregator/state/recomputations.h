// Compares the collectives that a rank makes while it recomputes a checkpointed region with those of its forward pass.
#pragma once

#include <deque>
#include <unordered_map>

#include "aggregator/matching/tracked_call.h"

namespace oddrank {

class Recomputations {
 public:
  // `is_whole` says that every earlier call of the rank has been added.
  void add(const CallPtr& call, bool is_whole);

  // The first call of the latest step to have one that the forward pass did not make, or made with other data.
  [[nodiscard]] const CallPtr& departure() const { return departure_; }

 private:
  struct Region {
    std::uint64_t place = 0;  // a hash of the frames within the checkpoint; 0 outside any
    bool is_recomputed = false;
  };

  static Region region_of(const RawStack& stack);

  std::unordered_map<const RawStack*, Region> regions_;
  std::deque<std::pair<std::uint64_t, std::uint64_t>> forward_;  // the places and the data of the latest calls
  CallPtr departure_;
};

}  // namespace oddrank
