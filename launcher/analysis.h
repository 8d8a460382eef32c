// Puts a run's report together. `run` and `analyze` both end here.
#pragma once

#include "launcher/dwarf_symbolizer.h"
#include "launcher/job_record.h"
#include "launcher/log_set.h"
#include "launcher/run_folder.h"
#include "report/report.h"

namespace oddrank {

// From logs that have been fed up to the record's moment.
Report build_report(LogSet& logs, const JobRecord& job, const RunFolder& folder, DwarfSymbolizer& symbolizer);

// From the files alone. Throws NewerLogFormat.
Report analyze_folder(const RunFolder& folder);

// What `analyze` is given: a run's folder, or another tool's dumps. Nothing in the processes of an mpirun that only
// help.
std::optional<Report> analyze_input(const std::string& path);

}  // namespace oddrank
