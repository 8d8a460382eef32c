// Measures a run's profile from its logs.
#pragma once

#include "launcher/policy/profile.h"
#include "report/report.h"

namespace oddrank::baseline {

struct Measurement {
  Profile profile;
  int attempt = 0;  // the last attempt that has collectives
  int attempts_with_collectives = 0;
};

// From the logs in the report's folder. Throws NothingRecorded unless they hold every call.
Measurement measure(const Report& report);

}  // namespace oddrank::baseline
