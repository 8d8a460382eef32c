// Turns the mismatches of all groups into findings, one for each bug.
#pragma once

#include "aggregator/explain/evidence.h"

namespace oddrank {

struct MismatchFindings {
  std::vector<Finding> findings;
  std::optional<Nanoseconds> first_error;
  bool explains_hang = false;
};

MismatchFindings explain_mismatches(const Evidence& evidence);

}  // namespace oddrank
