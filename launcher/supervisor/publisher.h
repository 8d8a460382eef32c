#pragma once

#include "launcher/policy/policy.h"
#include "launcher/runs/run_folder.h"
#include "launcher/supervisor/run_options.h"
#include "report/report.h"

namespace oddrank {

// What becomes of the reports of a job that `oddrank run` watches.
class Publisher {
 public:
  // Throws UsageError.
  explicit Publisher(const RunOptions& options) : options_(options), policy_(options.policy) {}

  // Applies the user's settings. Every report passes through here before it is shown, the live ones too.
  void review(Report& report) const;
  // The quick formats, in case oddrank is not given the time to finish.
  void write_early(const Report& report, const RunFolder& folder) const;
  // Once the job is over and its logs are in the folder. Writes and prints all, and returns the exit status.
  [[nodiscard]] int conclude(Report report, const RunFolder& folder) const;

 private:
  const RunOptions& options_;
  Policy policy_;
};

int exit_status_of(const Report& report);

}  // namespace oddrank
