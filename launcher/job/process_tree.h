// Ends the processes of a job. No other process is ever signalled.
#pragma once

#include <sys/types.h>

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "launcher/base/processes.h"
#include "tracer/log/vocabulary.h"

namespace oddrank {

// Sends SIGTERM, and SIGKILL to those that are left after `patience`. `pause` sleeps for a moment, and returns true to
// cut the patience short.
void end_processes(const Processes& processes, Nanoseconds patience, const std::function<bool()>& pause);

}  // namespace oddrank
