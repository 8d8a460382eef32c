// What the commands share that print a report on standard output.
#pragma once

#include <cstring>

#include "launcher/base/console.h"
#include "launcher/commands/command.h"
#include "launcher/supervisor/publisher.h"
#include "launcher/views/rendering.h"

namespace oddrank::cli {

inline void add_format_option(CLI::App* command, std::string& format) {
  std::vector<std::string> formats(kFormats.size());
  std::ranges::transform(kFormats, formats.begin(), &Format::name);
  command->add_option("--format", format, "Format of the report")->check(CLI::IsMember(formats))->capture_default_str();
}

// Returns the exit status.
inline int print_report(Report report, const Policy& policy, const std::string& format) {
  policy.review(report);
  policy.check_baseline(report);
  if (!write_to(stdout, render(report, format, wants_colour(stdout))))
    throw UsageError(std::string("cannot write the report: ") + std::strerror(errno));
  return exit_status_of(report);
}

}  // namespace oddrank::cli
