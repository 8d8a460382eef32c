// Whether --ranks and --steps ask for this rank's kernels and allocations now. Peaks of memory are kept regardless.
#pragma once

#include <cstdlib>

#include "tracer/base/environment.h"
#include "tracer/log/selection.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank {

// A program that has not named a step is in its first.
inline std::uint32_t current_step() {
  const std::uint32_t step = the_recorder.step().load(std::memory_order_relaxed);
  return step != kNoStep ? step : 0;
}

inline bool is_activity_selected() {
  const auto chosen_by = [](const char* variable) {
    const char* text = std::getenv(variable);
    return new NumberSet(NumberSet::parse(text != nullptr ? text : "").value_or(NumberSet()));
  };
  static const NumberSet* const ranks = chosen_by(settings::kRanks);
  static const NumberSet* const steps = chosen_by(settings::kSteps);
  return (ranks->is_everything() || ranks->contains(static_cast<std::uint32_t>(the_recorder.rank()))) &&
         steps->contains(current_step());
}

}  // namespace oddrank
