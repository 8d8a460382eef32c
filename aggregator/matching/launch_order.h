// Finds ranks that use a device's communicators in opposite orders, so that their kernels may block each other.
#pragma once

#include <optional>

#include "aggregator/matching/tracked_call.h"

namespace oddrank {

struct Inversion {
  LaunchMark other;  // a call on another communicator
  Calls after_it;
  Calls before_it;
};

// The calls are those of one group with one sequence number.
std::optional<Inversion> find_inversion(const Calls& calls);

}  // namespace oddrank
