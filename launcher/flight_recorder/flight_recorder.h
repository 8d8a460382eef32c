// Analyses PyTorch's Flight Recorder dumps, for a job that ran without oddrank.
#pragma once

#include <optional>
#include <string>

#include "report/report.h"

namespace oddrank {

// Nothing if the path holds a run of oddrank's own, or no dump. Throws UsageError.
std::optional<Report> analyze_flight_recorder_dumps(const std::string& path);

}  // namespace oddrank
