#include <cerrno>
#include <cstring>

#include "launcher/analysis.h"
#include "launcher/commands.h"
#include "launcher/console.h"
#include "report/formats.h"

namespace oddrank {

int analyze(const AnalyzeOptions& options) {
  const Report report = analyze_folder(RunFolder::open(options.folder));
  const std::string text = options.format == "json"    ? render_json(report)
                           : options.format == "junit" ? render_junit(report)
                                                       : render_text(report, wants_colour(stdout));
  if (!write_to(stdout, text)) throw UsageError(std::string("cannot write the report: ") + std::strerror(errno));
  return exit_status_of(report);
}

}  // namespace oddrank
