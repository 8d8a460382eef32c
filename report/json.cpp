#include "report/formats.h"
#include "report/json_text.h"

namespace oddrank {
namespace {

constexpr int kSchemaVersion = 1;

Json to_json(const Location& location) {
  const Frame* frame = location.focused();
  const bool has_line = frame != nullptr && !frame->file.empty();
  return {{"ranks", location.ranks},
          {"file", has_line ? Json(frame->file) : Json()},
          {"line", has_line ? Json(frame->line) : Json()},
          {"function", frame != nullptr ? Json(frame->function) : Json()},
          {"source", location.source.empty() ? Json() : Json(location.source)},
          {"activity", location.activity},
          {"stack_essential", location.is_stack_essential},
          {"stack", stack_to_json(location.stack)}};
}

Json to_json(const Finding& finding) {
  Json locations = Json::array();
  for (const Location& location : finding.locations) locations.push_back(to_json(location));
  return {{"kind", name_in(kFindingKindNames, finding.kind)},
          {"severity", name_in(kSeverityNames, finding.severity)},
          {"message", finding.message},
          {"culprit_ranks", finding.culprits},
          {"module", or_null(finding.module)},
          {"group", or_null(finding.group)},
          {"call", or_null(finding.call_number)},
          {"attempt", finding.attempt},
          {"cycle", finding.cycle},
          {"details", finding.details},
          {"consequences", finding.consequences},
          {"hint", finding.hint},
          {"locations", locations}};
}

}  // namespace

std::string render_json(const Report& report) {
  Json findings = Json::array();
  for (const Finding& finding : report.findings) findings.push_back(to_json(finding));
  const JobSummary& job = report.job;
  return dump({{"schema_version", kSchemaVersion},
               {"verdict", name_in(kVerdictNames, report.verdict())},
               {"job",
                {{"command", job.command},
                 {"directory", job.directory},
                 {"ranks", job.ranks},
                 {"attempts", job.attempts},
                 {"exit_status", or_null(job.exit_status)},
                 {"end", name_in(kStopNames, job.stop)}}},
               {"findings", findings},
               {"coverage",
                {{"complete", report.coverage.is_complete},
                 {"collectives", report.statistics.collectives},
                 {"messages", report.statistics.messages},
                 {"notes", report.coverage.notes}}}},
              2);
}

}  // namespace oddrank
