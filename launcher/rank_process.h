// Looks at the process behind a log.
#pragma once

#include "launcher/log_set.h"

namespace oddrank {

// Whether the log's pid means anything here.
bool is_local(const RankLog& log);

// Notes whether the process has gone or is suspended. `now` is 0 if it may have gone long ago.
void observe_process(RankLog& log, Nanoseconds now);

}  // namespace oddrank
