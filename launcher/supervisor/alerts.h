// Tells an operator's own tools of findings as they are made: by a stream of JSON, a command, and a file of metrics.
#pragma once

#include <set>

#include "launcher/supervisor/finding_command.h"
#include "launcher/supervisor/run_options.h"
#include "report/metrics.h"

namespace oddrank {

// What a finding has in common with itself in a later report. A rank that saves a model is somewhere else each time,
// but the others wait at the same line.
std::string identity_of(const Finding& finding);

class Alerts {
 public:
  // Throws UsageError.
  explicit Alerts(const AlertOptions& options);

  // A finding is told once, and again only if its severity or its culprits change.
  void announce(const Report& report, const Finding& finding);
  [[nodiscard]] bool wants_metrics() const { return !options_.metrics.empty(); }
  void write_metrics(const Report& report, Vitals vitals);
  void await_commands();

 private:
  void append_to_stream(std::string_view line);

  const AlertOptions& options_;
  FileDescriptor stream_;
  std::optional<FindingCommand> command_;
  std::set<std::string> announced_;
  bool can_write_metrics_ = true;
};

}  // namespace oddrank
