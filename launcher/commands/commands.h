// The subcommands. Each returns the exit status, or throws UsageError.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aggregator/result/situation.h"
#include "launcher/cluster/cluster_options.h"
#include "tracer/base/environment.h"

namespace oddrank {

// Matches the findings that have all of what it names.
struct Suppression {
  std::vector<std::string> kinds;
  std::vector<std::string> files;
  std::vector<std::string> modules;
  std::string reason;
};

// What makes a run fail, beyond what the checks prove.
struct PolicyOptions {
  std::string fail_on = "error";
  std::vector<Suppression> suppressions;
  std::string settings_file;  // absolute; empty if there is none
  std::string baseline;
  std::string save_baseline;
  double baseline_tolerance = 0;
};

struct RunOptions {
  std::vector<std::string> command;
  std::optional<std::string> out;
  std::optional<std::string> level;
  std::optional<double> hang_timeout;
  double notice_after = 15;
  double patience = static_cast<double>(kDefaultPatience) / kSecond;
  double grace = 10;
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
  bool reports_to_github = false;
};

struct AnalyzeOptions {
  std::string folder;
  std::string calls = "auto";
  std::string format = "text";
  PolicyOptions policy;
};

struct ShowOptions {
  std::string folder;
  std::optional<int> rank;
  std::optional<int> attempt;
  std::string format = "text";
  std::optional<std::string> around;
  std::optional<std::string> per_rank_folder;
  std::string steps;
  std::vector<std::string> modules;
  std::vector<std::string> kinds;
};

struct SummaryOptions {
  std::string folder;
  std::optional<int> attempt;
  std::string format = "text";
  std::string steps;
  std::vector<std::string> modules;
};

struct DiffOptions {
  std::vector<std::string> folders;
  std::vector<int> ranks;
  std::optional<double> tolerance;
  std::string format = "text";
  std::string steps;
  std::vector<std::string> modules;
};

struct DebugBuildOptions {
  std::string folder;
  std::vector<std::string> sources;
  bool is_dry_run = false;
  bool restores = false;
};

struct DemoOptions {
  std::optional<std::string> job;
  std::optional<std::string> out;
  std::string python;
};

int demo(const DemoOptions& options);
int debug_build(const DebugBuildOptions& options);
int run(const RunOptions& options);
int analyze(const AnalyzeOptions& options);
int show(const ShowOptions& options);
int summary(const SummaryOptions& options);
int diff(const DiffOptions& options);
int prepare(const std::string& python);
int doctor(const std::string& python);

}  // namespace oddrank
