#pragma once

#include <filesystem>

#include "launcher/analysis/examiner.h"
#include "tests/unit/script.h"

namespace oddrank::test {

// A script's events as log files, each rank on a host and in a folder of its own.
class ScriptLogs {
 public:
  // Each host's clocks are off by `skew` more than those of the one before.
  explicit ScriptLogs(const Script& script, std::int64_t skew = 0);
  ScriptLogs(const ScriptLogs&) = delete;
  ScriptLogs& operator=(const ScriptLogs&) = delete;
  ~ScriptLogs();

  // The ranks are dealt out to the shards, whose answers go through the wire's encoding.
  [[nodiscard]] Diagnosis diagnose(Stop stop, Depth depth, int sources = 1) const;
  [[nodiscard]] std::filesystem::path file_of(Rank rank) const;
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

 private:
  const Script& script_;
  std::filesystem::path folder_;
  JobFile job_;
};

}  // namespace oddrank::test
