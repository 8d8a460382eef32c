// Opens the logs in some folders as they appear.
#pragma once

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "tracer/reader/reader.h"

namespace oddrank {

class LogFinder {
 public:
  explicit LogFinder(std::vector<std::filesystem::path> folders) : folders_(std::move(folders)) {}

  // Returns the logs that are new since the last call, the oldest first. Throws NewerLogFormat.
  std::vector<LogReader> find_new();
  void add_folder(const std::filesystem::path& folder) {
    if (std::ranges::count(folders_, folder) == 0) folders_.push_back(folder);
  }
  // Lets the log be found again, whether it is plain or packed by then.
  void forget(const std::string& name) { seen_.erase(name); }

  // Files that are no use as logs, and the explanations that processes left in place of a log.
  [[nodiscard]] const std::vector<std::string>& problems() const { return problems_; }
  [[nodiscard]] bool has_seen(const std::string& name) const { return seen_.contains(name); }

 private:
  std::vector<std::filesystem::path> folders_;
  std::set<std::string> seen_;
  std::vector<std::string> problems_;
};

}  // namespace oddrank
