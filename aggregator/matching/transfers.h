// What each member of a collective sends to, and expects from, each other member.
#pragma once

#include <optional>

#include "aggregator/matching/comparison.h"

namespace oddrank {

// The calls agree in operation and root.
std::optional<Difference> compare_transfers(const Calls& calls);

}  // namespace oddrank
