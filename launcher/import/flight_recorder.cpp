#include "launcher/import/flight_recorder.h"

namespace oddrank {

std::optional<Report> analyze_flight_recorder_dumps(const std::string& /*path*/) { return std::nullopt; }

}  // namespace oddrank
