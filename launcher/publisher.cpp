#include "launcher/publisher.h"

#include <fmt/format.h>

#include "launcher/console.h"
#include "report/formats.h"

namespace oddrank {

void Publisher::review(Report& /*report*/) const {}

void Publisher::write_early(const Report& report, const RunFolder& folder) const {
  RunFolder::write(folder.path() / "report.json", render_json(report));
  RunFolder::write(folder.path() / "report.txt", render_text(report));
  RunFolder::write(folder.path() / "junit.xml", render_junit(report));
}

int Publisher::conclude(Report report, const RunFolder& folder) const {
  write_early(report, folder);
  write_to(stderr, fmt::format("\n{}  Logs and reports: {}\n", render_text(report, wants_colour(stderr)),
                               printable(folder.path().string())));
  return exit_status_of(report);
}

int exit_status_of(const Report& report) {
  if (report.verdict() == Verdict::kFault) return exit_status::kFault;
  if (report.job.exit_status.value_or(0) != 0) return *report.job.exit_status;
  return report.verdict() == Verdict::kClean ? exit_status::kSuccess : exit_status::kInconclusive;
}

}  // namespace oddrank
