#include <cerrno>
#include <cstring>

#include "launcher/analysis.h"
#include "launcher/commands.h"
#include "launcher/console.h"
#include "launcher/publisher.h"
#include "launcher/views/views.h"
#include "report/formats.h"

namespace oddrank {

int analyze(const AnalyzeOptions& options) {
  const std::optional<Report> merged = analyze_input(options.folder);
  if (!merged) return exit_status::kSuccess;
  const Report& report = *merged;
  const std::string text = options.format == "json"    ? render_json(report)
                           : options.format == "junit" ? render_junit(report)
                           : options.format == "html"  ? html_report(report)
                                                       : render_text(report, wants_colour(stdout));
  if (!write_to(stdout, text)) throw UsageError(std::string("cannot write the report: ") + std::strerror(errno));
  return exit_status_of(report);
}

}  // namespace oddrank
