#pragma once

#include <string>

#include "report/report.h"

namespace oddrank {

std::string render_text(const Report& report, bool use_colour = false);
std::string render_json(const Report& report);
std::string render_junit(const Report& report);

// The parts of the text report, for other formats and for notices.
std::string render_finding(const Report& report, const Finding& finding, bool use_colour = false);
std::string summarise(const Report& report);

}  // namespace oddrank
