// Makes report.html, which draws on a run's logs as well as on its report.
#pragma once

#include <optional>
#include <string>

#include "report/report.h"

namespace oddrank {

// The logs are read from `report.folder`. Without them the page holds the findings alone.
std::string html_report(const Report& report);

}  // namespace oddrank
