// Checks that what each member of a collective sends is what each other member expects.
#pragma once

#include <optional>

#include "aggregator/matching/comparison.h"

namespace oddrank {

// The calls must already agree in operation and root.
std::optional<Difference> compare_transfers(const Calls& calls);

}  // namespace oddrank
