// Reads lines of the program's source for reports, unless the file has been edited since the run.
#pragma once

#include <sys/stat.h>

#include <fstream>
#include <string>
#include <vector>

#include "aggregator/result/finding.h"

namespace oddrank {

// Reads up to `count` lines from line `first`. None if the file was edited after `unchanged_since` (CLOCK_REALTIME).
inline std::vector<std::string> read_source_lines(const std::string& file, int first, std::size_t count,
                                                  Nanoseconds unchanged_since = ~Nanoseconds{0}) {
  constexpr off_t kLargestSource = 16 << 20;
  constexpr std::size_t kLongestLine = 200;
  struct stat status {};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0 ||
      status.st_size > kLargestSource ||
      static_cast<Nanoseconds>(status.st_mtim.tv_sec) * kSecond + static_cast<Nanoseconds>(status.st_mtim.tv_nsec) >
          unchanged_since) {
    return {};
  }
  std::ifstream stream(file);
  std::vector<std::string> lines;
  std::string line;
  for (int number = 1; lines.size() < count && std::getline(stream, line); ++number) {
    if (number < first) continue;
    line.erase(line.find_last_not_of(" \t\r") + 1);
    lines.push_back(line.size() > kLongestLine ? line.substr(0, kLongestLine) + " ..." : line);
  }
  return lines;
}

// The frame's line, after as many of those before it as a function is likely to have.
inline std::vector<std::string> read_source_up_to(const Frame& frame, Nanoseconds unchanged_since) {
  constexpr int kLongestFunction = 400;
  const int first = std::max(frame.line - kLongestFunction, 0) + 1;
  const auto count = static_cast<std::size_t>(std::max(frame.line - first + 1, 0));
  std::vector<std::string> lines = read_source_lines(frame.file, first, count, unchanged_since);
  if (lines.size() != count) lines.clear();
  return lines;
}

inline std::string without_indentation(std::string line) { return line.erase(0, line.find_first_not_of(" \t")); }

// The frame's line as reports show it. Empty if the file has been edited since, because the line would be another.
inline std::string read_source_line(const Frame& frame, Nanoseconds unchanged_since) {
  constexpr std::size_t kLongestLine = 120;
  const std::vector<std::string> lines =
      read_source_lines(frame.file, frame.line, frame.line > 0 ? 1 : 0, unchanged_since);
  if (lines.empty()) return "";
  const std::string line = without_indentation(lines.front());
  return line.size() > kLongestLine ? line.substr(0, kLongestLine) + " ..." : line;
}

}  // namespace oddrank
