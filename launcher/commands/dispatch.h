// Reads the command line, and runs the command that it names.
#pragma once

#include <span>

namespace oddrank::cli {

// Returns the exit status, or throws UsageError or NothingRecorded.
int dispatch(std::span<char*> words);

}  // namespace oddrank::cli
