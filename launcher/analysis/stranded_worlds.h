// Recognises the parts of one world whose ranks look for each other at different ports or files.
#pragma once

#include "launcher/runs/log_set.h"
#include "report/report.h"

namespace oddrank {

// Each part is a launch of its own that waits for the rest. Their findings are replaced by one.
void join_stranded_worlds(LogSet& logs, Report& report);

}  // namespace oddrank
