// Names one of a run's launches.
#pragma once

#include <optional>

namespace oddrank {

struct LaunchChoice {
  std::optional<int> launch;
  std::optional<int> attempt;
};

}  // namespace oddrank
