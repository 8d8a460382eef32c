// Defines everything that report.json holds, from which every other format is made too.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "aggregator/result/finding.h"
#include "aggregator/result/situation.h"

namespace oddrank {

// What a report rests on.
enum class Basis : std::uint8_t { kCalls, kStacks, kText };
inline constexpr std::array<std::string_view, 3> kBasisNames{"calls", "stacks", "text"};

struct WorldSummary {
  std::string name;
  Rank first_rank = 0;  // the number that findings give its rank 0
  int ranks = 0;
};

// Ranks that were started together: one world, or several that share groups.
struct LaunchSummary {
  std::vector<WorldSummary> worlds;
  int attempt = 1;  // counts the restarts by its launcher
};

struct JobSummary {
  std::vector<std::string> command;
  std::string directory;
  int ranks = 0;
  int attempts = 0;  // the most that any launch has
  std::optional<int> exit_status;
  Stop stop = Stop::kStillRunning;
  Basis basis = Basis::kCalls;
  std::vector<LaunchSummary> launches;

  // Launches count from 1. Reports on dumps, stacks and text list none.
  [[nodiscard]] LaunchSummary launch(int number) const {
    return number >= 1 && number <= std::ssize(launches) ? launches[static_cast<std::size_t>(number - 1)]
                                                         : LaunchSummary{};
  }
  // "attempt 2" or "launch 3", or nothing if there is no other.
  [[nodiscard]] std::string name_launch(int number) const {
    if (launches.size() < 2) return "";
    return std::ssize(launches) == attempts ? "attempt " + std::to_string(number) : "launch " + std::to_string(number);
  }
};

struct SuppressedFinding {
  Finding finding;
  std::string reason;
};

struct Report {
  JobSummary job;
  std::string folder;  // the run's folder, as the user named it
  std::vector<Finding> findings;
  Coverage coverage;
  Statistics statistics;
  std::vector<DeviceSummary> devices;
  std::vector<SuppressedFinding> suppressed;  // no part of `findings`, nor of the verdict
  Severity fail_on = Severity::kError;

  [[nodiscard]] std::size_t count(Severity severity) const {
    return static_cast<std::size_t>(std::ranges::count(findings, severity, &Finding::severity));
  }

  [[nodiscard]] bool fails_on(const Finding& finding) const { return finding.severity <= fail_on; }
  [[nodiscard]] bool has_failing_finding() const {
    return std::ranges::any_of(findings, [&](const Finding& finding) { return fails_on(finding); });
  }

  [[nodiscard]] Verdict verdict() const {
    if (count(Severity::kError) != 0) return Verdict::kFault;
    return coverage.is_complete ? Verdict::kClean : Verdict::kInconclusive;
  }
};

}  // namespace oddrank
