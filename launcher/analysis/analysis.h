// Puts a run's report together. `run` and `analyze` both end here.
#pragma once

#include "launcher/analysis/load_run.h"
#include "launcher/runs/dwarf_symbolizer.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/log_set.h"
#include "launcher/runs/run_folder.h"
#include "report/report.h"

namespace oddrank {

class MpiTeam;

// On the logs' clock. If none of them is from this host, that of their last event.
Nanoseconds present_moment(LogSet& logs);

// From logs that have been fed up to the record's moment.
Report build_report(LogSet& logs, const JobFile& job, const RunFolder& folder, DwarfSymbolizer& symbolizer);

// From the files alone. Throws NewerLogFormat.
Report analyze_folder(const RunFolder& folder, Depth depth = Depth::kUsual, MpiTeam* team = nullptr);

// What `analyze` is given: a run's folder, or another tool's dumps. Nothing in the processes of an mpirun that only
// help.
std::optional<Report> analyze_input(const std::string& path, Depth depth);

}  // namespace oddrank
