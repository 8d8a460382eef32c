// Puts a run's report together. `run` and `analyze` both end here.
#pragma once

#include "launcher/analysis/examiner.h"
#include "launcher/inspection/dwarf_symbolizer.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/log_set.h"
#include "launcher/runs/run_folder.h"
#include "report/report.h"

namespace oddrank {

class MpiTeam;

// The present time on the logs' clock. If no log is from this host, the time of their last event.
Nanoseconds present_moment(LogSet& logs);

// Builds the report from logs that have been fed up to the moment in the job file.
Report build_report(LogSet& logs, const JobFile& job, const RunFolder& folder, DwarfSymbolizer& symbolizer);

// Puts into the job file what a later analysis could no longer find. The report must not have been reviewed.
void keep_findings_of_wrapped_logs(LogSet& logs, const Report& report, JobFile& job);

struct Reanalysis {
  Depth depth = Depth::kUsual;
  MpiTeam* team = nullptr;
  std::vector<std::string> libraries;
  int expected_ranks = 0;
  std::vector<RunFolder> more_folders;  // of the same job, as when each pod has its own
};

// Builds the report from the folder's files alone. Throws NewerLogFormat.
Report analyze_folder(const RunFolder& folder, const Reanalysis& wishes = {});

}  // namespace oddrank
