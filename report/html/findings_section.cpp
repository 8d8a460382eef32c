#include <span>

#include "report/html/sections.h"

namespace oddrank::html {
namespace {

constexpr std::size_t kShownLocations = 12;
constexpr std::size_t kShownFrames = 64;

void add_heading(Markup& page, const Report& report, const Finding& finding) {
  page.add(R"(<h3><span class="kind">{}[{}]</span> {}</h3>)", name_in(kSeverityNames, finding.severity),
           traits(finding.kind).name, finding.message);
  if (const std::string context = describe_context(report, finding); !context.empty())
    page.add(R"(<p class="quiet">{}</p>)", context);
}

void add_excerpt(Markup& page, const Excerpt& excerpt, int marked_line) {
  page.add(R"(<pre class="source">)");
  for (int number = excerpt.first_line; const std::string& line : excerpt.lines) {
    page.add(R"(<span class="line {}" data-number="{}">{}</span>)", class_if(number == marked_line, "marked"), number,
             line);
    ++number;
  }
  page.add("</pre>");
}

void add_stack(Markup& page, const Report& report, const Location& location) {
  page.add(R"(<details {}><summary>Stack, innermost first</summary><ol class="stack">)",
           class_if(location.is_stack_essential && location.source.empty(), "open"));
  for (const Frame& frame : std::span(location.stack).first(std::min(location.stack.size(), kShownFrames))) {
    page.add(R"(<li class="{}">{}{}{}</li>)", class_if(!frame.is_user_code, "quiet"), describe_place(report, frame),
             frame.function.empty() ? "" : " in ", frame.function);
  }
  page.add("</ol></details>");
}

void add_location(Markup& page, const Report& report, const Views& views, const Finding& finding,
                  const Location& location) {
  const bool is_culprit = !location.ranks.empty() && std::ranges::count(finding.culprits, location.ranks.front()) != 0;
  page.add(R"(<div class="location {}"><p><b class="ranks">{}</b> <code>{}</code></p><p class="quiet">)",
           class_if(is_culprit, "culprit"), name_ranks(location.ranks), location.activity);
  const Frame* frame = location.focused();
  if (frame != nullptr) page.add("{}", describe_place(report, *frame));
  if (!location.module.empty())
    page.add("{}{} ({})", frame != nullptr ? " · " : "", location.module, name_in(kPhaseNames, location.phase));
  page.add("</p>");
  // In a ring, every row has the same line.
  const Frame* first = finding.locations.front().focused();
  const bool is_repeated =
      &location - finding.locations.data() > 1 && first != nullptr && frame != nullptr && *first == *frame;
  if (frame != nullptr && !location.source.empty() && !is_repeated) {
    const auto excerpt = views.excerpts.find({frame->file, frame->line});
    add_excerpt(page, excerpt != views.excerpts.end() ? excerpt->second : Excerpt{frame->line, {location.source}},
                frame->line);
  }
  if (location.stack.size() > 1) add_stack(page, report, location);
  page.add("</div>");
}

}  // namespace

void add_findings(Markup& page, const Report& report, const Views& views) {
  if (report.findings.empty()) {
    page.add(
        report.coverage.is_complete
            ? "<p>None.</p>"
            : R"(<p>None, but the records are incomplete and could hide a fault: see <a href="#coverage">Coverage</a>.</p>)");
  }
  for (const Finding& finding : report.findings) {
    page.add(R"(<article class="finding {}">)", name_in(kSeverityNames, finding.severity));
    add_heading(page, report, finding);
    page.add(R"(<div class="locations">)");
    const std::size_t shown = std::min(finding.locations.size(), kShownLocations);
    for (const Location& location : std::span(finding.locations).first(shown))
      add_location(page, report, views, finding, location);
    page.add("</div>");
    if (shown < finding.locations.size())
      page.add("<p>report.json has {} more rows.</p>", finding.locations.size() - shown);
    // The indented ones are tables and drawings.
    for (const std::string& detail : finding.details)
      page.add(R"(<p class="{}">{}</p>)", class_if(detail.starts_with(' '), "drawing"), detail);
    for (const std::string& consequence : finding.consequences) page.add("<p><b>Consequence:</b> {}.</p>", consequence);
    if (!finding.hint.empty()) page.add("<p><b>Hint:</b> {}</p>", finding.hint);
    page.add("</article>");
  }
  for (const auto& [finding, reason] : report.suppressed) {
    page.add(R"(<p class="quiet">Suppressed: {}[{}]: {}. Reason: {}</p>)", name_in(kSeverityNames, finding.severity),
             traits(finding.kind).name, finding.message, reason);
  }
}

}  // namespace oddrank::html
