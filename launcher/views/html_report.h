// What is drawn from a run's logs as well as from its report.
#pragma once

#include <optional>
#include <string>

#include "report/report.h"

namespace oddrank {

struct ExportOptions {
  std::string folder;
  std::optional<std::string> output;
  std::optional<int> attempt;
  std::string ranks;
  std::string steps;
};

int export_timeline(const ExportOptions& options);
// The logs are read from `report.folder`. Without them the page holds the findings alone.
std::string html_report(const Report& report);

}  // namespace oddrank
