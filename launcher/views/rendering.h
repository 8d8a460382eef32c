#pragma once

#include <string>
#include <string_view>

#include "report/report.h"

namespace oddrank {

// `format` is one of those that `analyze --format` takes.
std::string render(const Report& report, std::string_view format, bool use_colour = false);

}  // namespace oddrank
