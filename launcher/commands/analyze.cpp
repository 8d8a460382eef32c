#include <cerrno>
#include <cstring>

#include "launcher/analysis/analysis.h"
#include "launcher/commands/commands.h"
#include "launcher/base/console.h"
#include "launcher/policy/policy.h"
#include "launcher/supervisor/publisher.h"
#include "launcher/views/rendering.h"

namespace oddrank {

int analyze(const AnalyzeOptions& options) {
  const Policy policy(options.policy);
  const Depth depth = options.calls == "all"      ? Depth::kEveryCall
                      : options.calls == "fewest" ? Depth::kFewestCalls
                                                  : Depth::kUsual;
  std::optional<Report> report = analyze_input(options.folder, depth);
  if (!report) return exit_status::kSuccess;
  policy.review(*report);
  policy.check_baseline(*report);
  if (!write_to(stdout, render(*report, options.format, wants_colour(stdout))))
    throw UsageError(std::string("cannot write the report: ") + std::strerror(errno));
  return exit_status_of(*report);
}

}  // namespace oddrank
