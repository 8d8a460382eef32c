// SARIF 2.1.0. Numbers in comments are sections of that standard.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>

#include "report/escaping.h"
#include "report/formats.h"
#include "report/json_text.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr const char* kSarifSchema =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
constexpr const char* kRootId = "SRCROOT";
constexpr std::size_t kMostRelated = 16;

// In a message, braces are placeholders (3.11.5) and [text](target) is a link (3.11.6).
Json sarif_message(std::string_view text) {
  std::string plain;
  for (const char letter : text) {
    if (letter == '(' && plain.ends_with(']')) plain += ' ';
    plain.append(letter == '{' || letter == '}' ? 2 : 1, letter);
  }
  return {{"text", plain}};
}

std::string uri_of(std::string_view path) {
  std::string uri = path.starts_with('/') ? "file://" : "";
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_plain = std::isalnum(byte) != 0 || std::string_view("/-._~").find(letter) != std::string_view::npos;
    uri += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return uri;
}

Json sarif_location(const std::string& file, int line) {
  Json artifact{{"uri", uri_of(file)}};
  if (!file.starts_with('/')) artifact["uriBaseId"] = kRootId;
  return {{"physicalLocation", {{"artifactLocation", artifact}, {"region", {{"startLine", line}}}}}};
}

Json sarif_stack(const Location& location, const SourceTree& tree) {
  Json frames = Json::array();
  for (const Frame& frame : location.stack) {
    const bool has_line = frame.line > 0 && (frame.file.starts_with('/') || tree.path_of(frame.file));
    Json place = has_line ? sarif_location(tree.path_of(frame.file).value_or(frame.file), frame.line) : Json::object();
    if (!frame.function.empty()) place["message"] = sarif_message(printable(frame.function));
    frames.push_back({{"location", place}});
  }
  return {{"message", sarif_message(describe_location(location))}, {"frames", frames}};
}

std::string explain(const Finding& finding) {
  std::string text = printable(finding.message) + ".";
  for (const std::string& detail : finding.details) text += "\n" + printable(detail);
  for (const std::string& consequence : finding.consequences) text += "\nConsequence: " + printable(consequence) + ".";
  return finding.hint.empty() ? text : text + "\nHint: " + printable(finding.hint);
}

Json sarif_result(const Report& report, const Finding& finding, const SourceTree& tree) {
  Json result{{"ruleId", traits(finding.kind).name},
              {"ruleIndex", static_cast<int>(finding.kind)},
              {"level", name_in(kSeverityNames, finding.severity)},
              {"message", sarif_message(explain(finding))}};
  const std::vector<MarkedLine> lines = tree.lines_of(finding);
  for (std::size_t index = 0; index < std::min(lines.size(), kMostRelated + 1); ++index) {
    Json place = sarif_location(lines[index].file, lines[index].line);
    place["id"] = index;
    place["message"] = sarif_message(describe_location(*lines[index].location));
    result[index == 0 ? "locations" : "relatedLocations"].push_back(place);
    if (lines[index].location->is_stack_essential)
      result["stacks"].push_back(sarif_stack(*lines[index].location, tree));
  }
  // GitHub refuses the whole file if one result has no place.
  if (lines.empty()) {
    const std::string text_report = std::filesystem::path(report.folder) / "report.txt";
    result["locations"].push_back(sarif_location(tree.path_of(text_report).value_or(text_report), 1));
  }
  if (finding.module)
    result["locations"][0]["logicalLocations"].push_back({{"fullyQualifiedName", *finding.module}, {"kind", "module"}});
  result["properties"] = {{"culpritRanks", finding.culprits}, {"step", or_null(finding.step)}};
  return result;
}

Json sarif_rules() {
  Json rules = Json::array();
  for (const FindingKindTraits& kind : kFindingKinds)
    rules.push_back({{"id", kind.name}, {"shortDescription", sarif_message(kind.summary)}});
  return rules;
}

// An inconclusive run is one in which the tool did not succeed, so that no result does not read as no fault.
Json sarif_invocation(const Report& report) {
  const bool is_conclusive = report.verdict() != Verdict::kInconclusive;
  Json notes = Json::array();
  for (const std::string& note : report.coverage.notes)
    notes.push_back({{"level", is_conclusive ? "note" : "error"}, {"message", sarif_message(printable(note) + ".")}});
  return {{"executionSuccessful", is_conclusive}, {"toolExecutionNotifications", notes}};
}

}  // namespace

std::string render_sarif(const Report& report, const RenderOptions& options) {
  const SourceTree& tree = options.tree;
  Json results = Json::array();
  for (const Finding& finding : report.findings) results.push_back(sarif_result(report, finding, tree));
  // Either every result has this list, or none (3.27.23).
  for (Json& result : results) result["suppressions"] = Json::array();
  for (const auto& [finding, reason] : report.suppressed) {
    Json& result = results.emplace_back(sarif_result(report, finding, tree));
    // For viewers that ignore suppressions.
    result["level"] = "note";
    result["suppressions"].push_back({{"kind", "external"}, {"status", "accepted"}, {"justification", reason}});
  }
  Json run{{"tool", {{"driver", {{"name", "oddrank"}, {"version", ODDRANK_VERSION}, {"rules", sarif_rules()}}}}},
           {"invocations", Json::array({sarif_invocation(report)})},
           {"results", results}};
  if (tree.root().is_absolute()) run["originalUriBaseIds"][kRootId]["uri"] = uri_of((tree.root() / "").string());
  return dump({{"$schema", kSarifSchema}, {"version", "2.1.0"}, {"runs", Json::array({run})}}, 2);
}

}  // namespace oddrank
