// Makes another process load a library and call one of its functions, by borrowing a thread that sleeps.
#pragma once

#include <string>

#include "launcher/base/processes.h"

namespace oddrank {

// Calls `function(argument)`. Throws std::runtime_error, whose text says why that could not be done.
void call_in_process(const Process& process, const std::string& library, const std::string& function,
                     const std::string& argument);

}  // namespace oddrank
