// The options of `oddrank run`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aggregator/result/situation.h"
#include "launcher/cluster/cluster_options.h"
#include "launcher/policy/policy_options.h"
#include "tracer/base/environment.h"

namespace oddrank {

// Where an operator's own tools hear of the job. Each is empty if it is not wanted.
struct AlertOptions {
  std::string stream;
  std::string command;
  std::string metrics;
};

struct RunOptions {
  std::vector<std::string> command;
  std::optional<std::string> out;
  std::optional<std::string> level;
  std::optional<double> hang_timeout;
  double notice_after = 15;
  double patience = static_cast<double>(kDefaultPatience) / kSecond;
  double settle = static_cast<double>(kSettlingTime) / kSecond;
  std::optional<double> grace;
  std::string stop = "stuck";
  std::uint64_t log_limit_mib = settings::kDefaultLogLimitBytes >> 20;
  bool keep_alive = false;
  std::vector<std::string> modules;
  std::string ranks;
  std::string steps;
  std::string kernel_times = "sample";
  bool records_guards = false;
  std::optional<int> replica_interval;
  ClusterOptions cluster;
  PolicyOptions policy;
  AlertOptions alerts;
  bool reports_to_github = false;
  int expected_ranks = 0;
  bool is_watching = false;  // the job was started elsewhere, with the variables of `oddrank env`

  [[nodiscard]] bool may_stop() const { return stop != "never"; }
  [[nodiscard]] bool ends_stuck_ranks() const { return may_stop() && !keep_alive; }
};

}  // namespace oddrank
