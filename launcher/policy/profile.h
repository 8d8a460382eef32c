// Defines a profile: the collectives of a run, counted by module and step. A baseline is a saved profile.
#pragma once

#include <compare>
#include <map>
#include <string>
#include <vector>

#include "aggregator/result/finding.h"

namespace oddrank::baseline {

// Signed, so that what comes before any step sorts first.
using Step = std::int64_t;
inline constexpr Step kBeforeSteps = -1;

// Calls that are counted together. No line or time is part of it, since edits and machines change those.
struct Subject {
  std::string module;
  Phase phase = Phase::kForward;
  std::string operation;
  std::string group;

  auto operator<=>(const Subject&) const = default;
};

struct Volume {
  std::uint64_t calls = 0;
  std::uint64_t bytes = 0;
  std::uint64_t largest = 0;

  auto operator<=>(const Volume&) const = default;
};

using Series = std::map<Step, Volume>;
using Traffic = std::map<Subject, Series>;

// Where calls were made in a run, or where they are listed in a baseline.
struct Origin {
  Location location;
  Step first_step;
  Step last_step;
};

// Ranks whose traffic is the same.
struct Cohort {
  Ranks ranks;
  std::map<Subject, std::vector<Origin>> origins;
};

struct Profile {
  int ranks = 0;
  std::string level;  // "comm", at which PyTorch's modules and steps are unknown, or "ops"
  Step last_step = kBeforeSteps;
  std::map<Traffic, Cohort> cohorts;
};

}  // namespace oddrank::baseline
