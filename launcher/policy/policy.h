// Applies what the user has said about which runs pass: --fail-on, suppressions and the baseline.
#pragma once

#include <optional>

#include "launcher/policy/policy_options.h"
#include "launcher/policy/profile.h"
#include "report/report.h"

namespace oddrank {

class Policy {
 public:
  // Throws UsageError, so that a bad baseline is known before the job starts.
  explicit Policy(PolicyOptions options);

  void review(Report& report) const;
  // For a reviewed report whose logs are complete. Compares them with the baseline, or saves them as one.
  void check_baseline(Report& report) const;

 private:
  void save_baseline(const baseline::Profile& profile) const;

  PolicyOptions options_;
  std::optional<baseline::Profile> baseline_;
};

}  // namespace oddrank
