// Compares two stacks: where they part, and which condition sent one of them its way.
#pragma once

#include <array>

#include "aggregator/explain/branches.h"

namespace oddrank {

struct Parting {
  struct Side {
    const Frame* frame = nullptr;  // its outermost frame that the other stack lacks; null if it has none of the user's
    const Frame* decided = nullptr;  // the frame around which `condition` stands
    std::optional<Condition> condition;
  };
  std::array<Side, 2> sides;
  bool is_in_library = false;  // the user's frames are all the same

  // The side that is in an arm for one chosen rank, if the other side is in no such arm.
  [[nodiscard]] std::optional<std::size_t> chosen_side() const;
  // Whether both sides have been sent to their calls by conditions on the rank, as with `if` and `else`.
  [[nodiscard]] bool is_by_design() const;
};

Parting find_parting(const Evidence& evidence, const std::vector<Frame>& one, const std::vector<Frame>& other);
Parting find_parting(const Evidence& evidence, const Call& one, const Call& other);

}  // namespace oddrank
