#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "tracer/reader/reader.h"

namespace oddrank {

// Opens the logs in some folders as they appear.
class LogFinder {
 public:
  explicit LogFinder(std::vector<std::filesystem::path> folders) : folders_(std::move(folders)) {}

  // Those that are new since the last time, the oldest first. Throws NewerLogFormat.
  std::vector<LogReader> find_new();
  // So that it is found again, in whatever form it has then.
  void forget(const std::string& name) { seen_.erase(name); }

  // Files that are no use as logs, and what processes left word of instead of a log.
  [[nodiscard]] const std::vector<std::string>& problems() const { return problems_; }
  [[nodiscard]] bool has_seen(const std::string& name) const { return seen_.contains(name); }

 private:
  std::vector<std::filesystem::path> folders_;
  std::set<std::string> seen_;
  std::vector<std::string> problems_;
};

}  // namespace oddrank
