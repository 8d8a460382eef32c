// Finds a rank's log in a run's folder and reads its operators, for show, summary and diff.
#pragma once

#include <memory>

#include "aggregator/result/source_map.h"
#include "launcher/inspection/dwarf_symbolizer.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/launch_choice.h"
#include "launcher/runs/log_set.h"
#include "tracer/reader/operator_trace.h"

namespace oddrank {

// What was asked for is not in the logs. The exit status is that of an inconclusive run.
struct NothingRecorded : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class StoredRun {
 public:
  // The last launch, unless one is named. Throws UsageError or NothingRecorded, as does `log`.
  StoredRun(const std::string& folder, LaunchChoice choice = {});

  [[nodiscard]] const JobFile& job() const { return job_; }
  [[nodiscard]] const Attempt& attempt() const { return *attempt_; }
  [[nodiscard]] const LogReader& log(Rank rank) const;

 private:
  [[noreturn]] void give_up(const std::string& message) const;

  JobFile job_;
  LogSet logs_;
  const Attempt* attempt_;
};

struct RankTrace {
  RankTrace(const LogReader& unread, Symbolizer& symbolizer, const LogReader::Sink& also = nullptr);

  OperatorTrace operators;
  std::unique_ptr<SourceMap> sources;
  std::string damage;
};

}  // namespace oddrank
