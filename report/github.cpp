#include <fmt/format.h>

#include <set>

#include "report/escaping.h"
#include "report/formats.h"

namespace oddrank {
namespace {

constexpr std::array<std::string_view, 3> kAnnotationLevels{"error", "warning", "notice"};
// GitHub shows ten annotations of each level for a step.
constexpr std::size_t kMostLinesMarked = 4;

std::string command_text(std::string_view text, std::string_view reserved = "%\r\n") {
  std::string result;
  for (const char letter : text) {
    result += reserved.find(letter) == std::string_view::npos ? std::string(1, letter)
                                                              : fmt::format("%{:02X}", static_cast<int>(letter));
  }
  return result;
}

std::string command_property(std::string_view text) { return command_text(printable(text), "%:,"); }

std::string annotation(Severity level, const MarkedLine* place, std::string_view title, std::string_view body) {
  if (body.ends_with('\n')) body.remove_suffix(1);
  return fmt::format(
      "::{} {}title={}::{}\n", name_in(kAnnotationLevels, level),
      place != nullptr ? fmt::format("file={},line={},", command_property(place->file), place->line) : "",
      command_property(fmt::format("oddrank: {}", title)), command_text(body));
}

std::string annotate(const Report& report, const Finding& finding, const SourceTree& tree) {
  std::vector<MarkedLine> lines;
  std::set<std::pair<std::string, int>> seen;
  for (const MarkedLine& line : tree.lines_of(finding)) {
    if (line.is_in_tree && lines.size() < kMostLinesMarked && seen.emplace(line.file, line.line).second)
      lines.push_back(line);
  }
  const std::string_view kind = traits(finding.kind).name;
  std::string text = annotation(report.fails_on(finding) ? Severity::kError : finding.severity,
                                lines.empty() ? nullptr : &lines.front(), kind, render_finding(report, finding));
  for (std::size_t index = 1; index < lines.size(); ++index) {
    text += annotation(Severity::kNote, &lines[index], kind,
                       describe_location(*lines[index].location) + "\nPart of: " + printable(finding.message));
  }
  return text;
}

}  // namespace

std::string render_github(const Report& report, const RenderOptions& options) {
  const SourceTree& tree = options.tree;
  std::string text;
  for (const Finding& finding : report.findings) text += annotate(report, finding, tree);
  if (report.verdict() != Verdict::kInconclusive) return text;
  std::string body = summarise(report);
  for (const std::string& note : report.coverage.notes) body += "\nCoverage: " + printable(note) + ".";
  return text + annotation(Severity::kError, nullptr, "inconclusive", body);
}

}  // namespace oddrank
