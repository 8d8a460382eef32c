// GitHub-flavoured Markdown. Whatever could be markup goes into code, where not even an address becomes a link.
#include <fmt/format.h>

#include <cctype>
#include <span>

#include <utility>
#include "report/escaping.h"
#include "report/formats.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// A job summary may have 1 MiB.
constexpr std::size_t kLongestMarkdown = 512U << 10;
constexpr std::size_t kMostTableRows = 8;

// A code fence must be longer than any run of backticks in the text.
std::string fence_for(std::string_view text, std::size_t shortest) {
  std::string fence(shortest, '`');
  while (text.find(fence) != std::string_view::npos) fence += '`';
  return fence;
}

std::string code_span(std::string_view raw) {
  const std::string text = printable(raw);
  const std::string fence = fence_for(text, 1);
  const std::string_view space = fence.size() > 1 ? " " : "";
  return text.empty() ? "" : fmt::format("{0}{1}{2}{1}{0}", fence, space, text);
}

std::string code_block(const std::string& lines) {
  return fmt::format("{0}text\n{1}{0}\n\n", fence_for(lines, 3), lines);
}

// For the middle of a line. Words stay words, and names such as all_reduce or train.py:41 become code.
std::string prose(std::string_view text) {
  const auto is_harmless = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view(",;'()-").find(static_cast<char>(letter)) != std::string::npos;
  };
  std::string result;
  std::string code;
  const auto add = [&](std::string_view plain) { result += code_span(std::exchange(code, "")) + std::string(plain); };
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(' ', start), text.size());
    const std::string_view word = text.substr(start, end - start);
    const std::string_view stem = word.substr(0, word.find_last_not_of(".,:;") + 1);
    const std::string_view space = start != 0 ? " " : "";
    const bool is_number = stem.find_first_not_of("0123456789.") == std::string_view::npos;
    if (is_number || std::ranges::all_of(stem, is_harmless)) {
      add(fmt::format("{}{}", space, word));
    } else {
      (code.empty() ? result : code) += space;
      code += stem;
      if (stem != word) add(word.substr(stem.size()));
    }
    start = end + 1;
  }
  add("");
  return result;
}

// Hints are oddrank's own words, which quote code in backticks.
std::string hint_prose(std::string hint) {
  std::string result;
  for (std::size_t open = 0, close = 0;
       (open = hint.find('`')) != std::string::npos && (close = hint.find('`', open + 1)) != std::string::npos;) {
    result += prose(hint.substr(0, open) + " ") + code_span(hint.substr(open + 1, close - open - 1));
    hint.erase(0, close + 1);
  }
  return result + prose(hint);
}

std::string table_cell(std::string_view text) {
  std::string cell;
  for (const char letter : code_span(text)) cell += letter == '|' ? "\\|" : std::string(1, letter);
  return cell;
}

std::string location_table(const Report& report, const Finding& finding) {
  if (finding.locations.empty()) return "";
  std::string text = "| Ranks | What | Where | Source |\n|---|---|---|---|\n";
  for (const Location& row : std::span(finding.locations).first(std::min(finding.locations.size(), kMostTableRows))) {
    const bool is_culprit = std::ranges::count(finding.culprits, row.ranks.front()) != 0;
    const std::string module =
        row.module.empty() ? "" : fmt::format(" in {} ({})", table_cell(row.module), name_in(kPhaseNames, row.phase));
    text += fmt::format("| {0}{1}{0} | {2}{3} | {4} | {5} |\n", is_culprit ? "**" : "", fold_ranks(row.ranks),
                        table_cell(row.activity), module,
                        row.focus ? table_cell(describe_place(report, *row.focused())) : "", table_cell(row.source));
  }
  if (finding.locations.size() > kMostTableRows)
    text += fmt::format("\nThe other {} rows are in `report.json`.\n", finding.locations.size() - kMostTableRows);
  return text + "\n";
}

std::string finding_section(const Report& report, const Finding& finding) {
  const std::string context = describe_context(report, finding);
  std::string text =
      fmt::format("### {}: {}\n\n`{}`{}\n\n", name_in(kSeverityNames, finding.severity), prose(finding.message),
                  traits(finding.kind).name, context.empty() ? "" : ", " + prose(context));
  text += location_table(report, finding);
  // Details include diagrams, which need their columns.
  std::string details;
  for (const std::string& detail : finding.details) details += printable(detail) + "\n";
  if (!details.empty()) text += code_block(details);
  for (const std::string& consequence : finding.consequences)
    text += "**Consequence:** " + prose(consequence) + ".\n\n";
  if (!finding.hint.empty()) text += "**Hint:** " + hint_prose(finding.hint) + "\n\n";
  if (std::ranges::any_of(finding.locations, &Location::is_stack_essential))
    text +=
        "<details><summary>With stacks</summary>\n\n" + code_block(render_finding(report, finding)) + "</details>\n\n";
  return text;
}

}  // namespace

std::string render_markdown(const Report& report, const RenderOptions& /*options*/) {
  std::string text =
      fmt::format("## oddrank: {}\n\n{}\n\n", name_in(kVerdictNames, report.verdict()), summarise(report));
  if (report.verdict() != Verdict::kFault && report.has_failing_finding())
    text += "**The run fails**, because `--fail-on` is set to `warning`.\n\n";
  std::size_t left_out = 0;
  const auto add = [&](const std::string& part) {
    text.size() + part.size() <= kLongestMarkdown ? void(text += part) : void(++left_out);
  };
  for (const Finding& finding : report.findings) add(finding_section(report, finding));
  if (!report.suppressed.empty() || !report.coverage.notes.empty()) text += "### Not counted, or not seen\n\n";
  for (const auto& [finding, reason] : report.suppressed) {
    add(fmt::format("- **Suppressed** `{}`: {}. **Reason:** {}\n", traits(finding.kind).name, prose(finding.message),
                    prose(reason)));
  }
  for (const std::string& note : report.coverage.notes) add("- **Coverage:** " + prose(note) + ".\n");
  if (left_out != 0) text += fmt::format("\n{} more entries are in `report.json`.\n", left_out);
  return text;
}

}  // namespace oddrank
