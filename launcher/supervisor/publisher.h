// Reviews, writes and prints the reports of a job that `oddrank run` watches.
#pragma once

#include "launcher/policy/policy.h"
#include "launcher/runs/run_folder.h"
#include "launcher/supervisor/alerts.h"
#include "launcher/supervisor/run_options.h"
#include "report/report.h"

namespace oddrank {

class Publisher {
 public:
  // Throws UsageError.
  explicit Publisher(const RunOptions& options) : options_(options), policy_(options.policy), alerts_(options.alerts) {}

  Alerts& alerts() { return alerts_; }

  // Applies the user's settings. Every report passes through here before it is shown, the live ones too.
  void review(Report& report) const;
  // Writes the quick formats, in case oddrank is not given the time to finish.
  void write_early(const Report& report, const RunFolder& folder) const;
  // Writes and prints all formats, and returns the exit status. The job must be over, and its logs in the folder.
  [[nodiscard]] int conclude(Report report, const RunFolder& folder, const Vitals& vitals);

 private:
  const RunOptions& options_;
  Policy policy_;
  Alerts alerts_;
};

int exit_status_of(const Report& report);

}  // namespace oddrank
