#include "launcher/supervisor/publisher.h"

#include <fmt/format.h>

#include <fstream>

#include "launcher/base/console.h"
#include "launcher/views/rendering.h"

namespace oddrank {
namespace {

// The runner reads commands from both streams, and standard output is the job's.
void tell_github(const Report& report) {
  write_to(stderr, render(report, "github"));
  const char* summary = std::getenv("GITHUB_STEP_SUMMARY");
  if (summary == nullptr || *summary == '\0') return;
  if (!(std::ofstream(summary, std::ios::app) << "\n" << render(report, "markdown") << std::flush))
    say(fmt::format("cannot write the job summary {}", summary));
}

}  // namespace

void Publisher::review(Report& report) const { policy_.review(report); }

void Publisher::write_early(const Report& report, const RunFolder& folder) const {
  for (const Format& format : kFormats) {
    if (!format.file.empty() && !format.reads_logs)
      RunFolder::write(folder.path() / format.file, render(report, format.name));
  }
}

int Publisher::conclude(Report report, const RunFolder& folder, const Vitals& vitals) {
  policy_.check_baseline(report);
  write_early(report, folder);
  for (const Finding& finding : report.findings) alerts_.announce(report, finding);
  alerts_.write_metrics(report, vitals);
  const std::string& settings = options_.policy.settings_file;
  write_to(stderr, fmt::format("\n{}{}  Logs and reports: {}\n", render(report, "text", wants_colour(stderr)),
                               settings.empty() ? "" : "  Settings: " + printable(settings) + "\n",
                               printable(folder.path().string())));
  if (options_.reports_to_github) tell_github(report);
  // Formats that read all logs again come last. The verdict stands without them.
  for (const Format& format : kFormats) {
    try {
      if (format.reads_logs) RunFolder::write(folder.path() / format.file, render(report, format.name));
    } catch (const std::exception& error) {
      say(fmt::format("cannot make {}: {}", format.file, error.what()));
    }
  }
  alerts_.await_commands();
  return options_.may_stop() || options_.is_watching ? exit_status_of(report)
                                                     : report.job.exit_status.value_or(exit_status::kInconclusive);
}

int exit_status_of(const Report& report) {
  if (report.verdict() == Verdict::kFault) return exit_status::kFault;
  if (report.job.exit_status.value_or(0) != 0) return *report.job.exit_status;
  if (report.has_failing_finding()) return exit_status::kFault;
  return report.verdict() == Verdict::kClean ? exit_status::kSuccess : exit_status::kInconclusive;
}

}  // namespace oddrank
