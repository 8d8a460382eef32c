// Holds what the user has said about which runs pass, on the command line or in a settings file.
#pragma once

#include <string>
#include <vector>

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
  std::vector<std::string> libraries;  // absolute, each with a slash at its end
};

}  // namespace oddrank
