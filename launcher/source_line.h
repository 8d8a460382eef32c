#pragma once

#include <string>

#include "aggregator/finding.h"

namespace oddrank {

// Empty if the file has been edited since the run, because the line would be another.
std::string read_source_line(const Frame& frame, Nanoseconds run_started_unix);

}  // namespace oddrank
