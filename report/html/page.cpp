#include <functional>

#include "page_assets.h"
#include "report/formats.h"
#include "report/html/sections.h"

namespace oddrank::html {
namespace {

struct Section {
  std::string_view id;
  std::string_view title;
  bool is_shown;
  std::function<void()> add_content;
};

void add_head(Markup& page, const Report& report) {
  page.add(
      "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">"
      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; "
      "script-src 'unsafe-inline'\"><meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">"
      "<title>oddrank: {}</title><style>\n",
      report.findings.empty() ? std::string(name_in(kVerdictNames, report.verdict()))
                              : report.findings.front().message);
  page.add_asset(kStyle);
  page.add("</style></head>\n");
}

void add_banner(Markup& page, const Report& report, const std::vector<Section>& sections) {
  page.add(R"(<header><h1>oddrank <span class="verdict {0}">{0}</span></h1><p>{1}</p>)",
           name_in(kVerdictNames, report.verdict()), summarise(report));
  page.add(R"(<button id="theme" type="button" hidden>Light or dark</button>)");
  std::string command;
  for (const std::string& word : report.job.command) command += (command.empty() ? "" : " ") + shell_word(word);
  if (!command.empty()) page.add(R"(<p class="command"><code>{}</code></p>)", command);
  page.add(R"(</header><nav aria-label="Sections">)");
  for (const Section& section : sections) page.add(R"(<a href="#{}">{}</a>)", section.id, section.title);
  page.add("</nav>\n");
}

void add_coverage(Markup& page, const Report& report, const Views& views) {
  page.add("<ul>");
  for (const auto* notes : {&report.coverage.notes, &views.notes}) {
    for (const std::string& note : *notes) page.add("<li>{}</li>", note);
  }
  page.add("</ul>");
}

}  // namespace

std::string render_page(const Report& report, const Views& views) {
  Markup page;
  std::vector<Section> sections{
      {"findings", "Findings", true, [&] { add_findings(page, report, views); }},
      {"collectives", "Collectives", !views.grids.empty(), [&] { add_grids(page, views.grids); }},
      {"waits", "Who waits for whom", !views.waits.edges.empty(), [&] { add_waits(page, views.waits); }},
      {"sharding", "Sharding", !views.shardings.empty(), [&] { add_shardings(page, views.shardings); }},
      {"modules", "Modules", !views.modules.rows.empty(), [&] { add_modules(page, views.modules); }},
      {"memory", "Memory", !views.memory.empty() || !report.devices.empty(),
       [&] { add_memory(page, report, views.memory); }},
      {"coverage", "Coverage", !report.coverage.notes.empty() || !views.notes.empty(),
       [&] { add_coverage(page, report, views); }}};
  std::erase_if(sections, [](const Section& section) { return !section.is_shown; });
  add_head(page, report);
  page.add("<body>");
  add_banner(page, report, sections);
  page.add("<main>");
  for (const Section& section : sections) {
    page.add(R"(<section id="{}" tabindex="-1"><h2>{}</h2>)", section.id, section.title);
    section.add_content();
    page.add("</section>\n");
  }
  page.add("</main><script>\n");
  page.add_asset(kScript);
  page.add("</script></body></html>\n");
  return page.take();
}

}  // namespace oddrank::html
