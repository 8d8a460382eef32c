// Sets aside the findings that the user has suppressed.
#pragma once

#include "launcher/policy/policy_options.h"
#include "report/report.h"

namespace oddrank {

// Moves the findings that a suppression matches to `report.suppressed`.
void apply_suppressions(const PolicyOptions& policy, Report& report);

}  // namespace oddrank
