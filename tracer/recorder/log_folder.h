// The files that a traced process makes in the folder that the launcher named.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include <string>
#include "tracer/log/writer.h"

namespace oddrank {

// The folder for this process's files. Empty if the process is not under `oddrank run`.
std::string prepare_log_folder();

// Creates a log under a unique name. Readers take it up once `introduce` has written to it. Returns null outside
// `oddrank run`, and also on a failure, which it explains first.
std::unique_ptr<LogWriter> create_rank_log(int rank, const std::function<void(LogWriter&)>& introduce);

// Prints the text and leaves it for the report, once per job however many processes have the same to say.
void leave_explanation(std::string_view text);

}  // namespace oddrank
