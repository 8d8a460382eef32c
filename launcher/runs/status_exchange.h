// Lets `oddrank status` ask a running `oddrank run` through files in the run's folder, from any host that can write it.
#pragma once

#include <optional>

#include "launcher/runs/job_file.h"
#include "launcher/runs/log_set.h"
#include "launcher/runs/run_folder.h"
#include "report/listings/status.h"

namespace oddrank {

JobStatus describe_status(LogSet& logs, const Situation& situation, const JobFile& job_file, Symbolizer& symbolizer);

// Nothing if no `oddrank run` answers.
std::optional<std::string> request_status(const RunFolder& folder, bool as_json);
bool take_status_request(const RunFolder& folder);
void answer_status_request(const RunFolder& folder, const JobStatus& status);
void remove_status_files(const RunFolder& folder);

}  // namespace oddrank
