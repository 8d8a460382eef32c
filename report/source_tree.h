// Maps a finding's locations to lines in the user's repository, for the formats that annotate code.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "report/report.h"

namespace oddrank {

struct MarkedLine {
  std::string file;  // relative to the root if it lies within, and otherwise absolute
  int line;
  bool is_in_tree;
  const Location* location;
};

// Code hosts know a file only by its path in the repository.
class SourceTree {
 public:
  SourceTree(std::filesystem::path root, std::filesystem::path job_directory)
      : root_(std::move(root)), job_directory_(std::move(job_directory)) {}

  [[nodiscard]] const std::filesystem::path& root() const { return root_; }
  // Nothing for a file outside, or in an installed package: a virtual environment often lies in the checkout.
  [[nodiscard]] std::optional<std::string> path_of(const std::string& file) const;
  // Returns a line for each location that has one, the culprit's first. Prefers the repository's lines to deeper
  // frames.
  [[nodiscard]] std::vector<MarkedLine> lines_of(const Finding& finding) const;

 private:
  std::filesystem::path root_;
  std::filesystem::path job_directory_;
};

}  // namespace oddrank
