#include "launcher/analysis/inputs.h"

#include <fmt/format.h>

#include "launcher/analysis/analysis.h"
#include "launcher/analysis/log_server.h"
#include "launcher/analysis/mpi_sources.h"
#include "launcher/base/console.h"
#include "launcher/flight_recorder/flight_recorder.h"
#include "launcher/snapshots/snapshot_file.h"
#include "launcher/text_logs/text_report.h"

namespace oddrank {
namespace {

bool is_text(const std::string& path) {
  std::error_code ignored;
  return path == "-" || (std::filesystem::exists(path, ignored) && !std::filesystem::is_directory(path, ignored));
}

}  // namespace

Report analyze_snapshot(Snapshot snapshot, const std::string& folder, const std::vector<std::string>& libraries) {
  Report report = report_on(std::move(snapshot), libraries);
  std::optional<Report> dumps = folder.empty() ? std::nullopt : analyze_flight_recorder_dumps(folder);
  if (!dumps) return report;
  report.statistics = dumps->statistics;
  // A rank that is at work has merely not made its call yet.
  const bool is_hung = report.count(Severity::kError) != 0;
  for (Finding& finding : dumps->findings) {
    if (!is_hung && !traits(finding.kind).is_lasting && !finding.is_skip) finding.severity = Severity::kNote;
  }
  if (dumps->count(Severity::kError) != 0) report.findings.front().severity = Severity::kNote;
  report.findings.insert(dumps->count(Severity::kError) != 0 ? report.findings.begin() : report.findings.end(),
                         dumps->findings.begin(), dumps->findings.end());
  report.coverage.notes.pop_back();
  std::ranges::move(dumps->coverage.notes, std::back_inserter(report.coverage.notes));
  return report;
}

std::optional<Report> analyze_input(const Input& input) {
  const std::string& path = input.paths.front();
  const std::unique_ptr<MpiTeam> team = MpiTeam::join();
  if (team && !team->is_leader()) {
    LogServer own(RunFolder::unchecked(path).log_folders(team->share("")), LogServer::Time::kPostMortem);
    team->serve(own);
    return std::nullopt;
  }
  if (std::optional<Snapshot> snapshot = load_snapshots(input.paths))
    return analyze_snapshot(std::move(*snapshot), input.paths.size() == 1 && !is_text(path) ? path : "",
                            input.libraries);
  if (input.paths.size() == 1) {
    if (std::optional<Report> imported = analyze_flight_recorder_dumps(path)) return imported;
  }
  if (std::ranges::all_of(input.paths, is_text))
    return text::analyze_files(input.paths, input.expected_ranks, input.libraries);
  Reanalysis wishes{input.depth, team.get(), input.libraries, input.expected_ranks, {}};
  const RunFolder first = RunFolder::open(path);
  for (std::size_t index = 1; index < input.paths.size(); ++index)
    wishes.more_folders.push_back(RunFolder::open(input.paths[index]));
  return analyze_folder(first, wishes);
}

}  // namespace oddrank
