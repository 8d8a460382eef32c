#include "report/html/sections.h"
#include "tracer/log/selection.h"

namespace oddrank::html {
namespace {

void add_use(Markup& page, const ModuleTree::Use& use) {
  if (use.calls == 0) return page.add(R"(<td class="skipped">not run</td>)");
  page.add("<td>{} call{}", use.calls, use.calls == 1 ? "" : "s");
  if (use.unfinished) page.add(", <b>stopped in {}</b>", name_in(kPhaseNames, *use.unfinished));
  if (use.forward != 0) page.add(R"( <span class="quiet">· {})", describe_short_duration(use.forward));
  if (use.forward != 0 && use.backward != 0) page.add(", backward {}", describe_short_duration(use.backward));
  page.add(use.forward != 0 ? "</span></td>" : "</td>");
}

}  // namespace

void add_modules(Markup& page, const ModuleTree& tree) {
  page.add(R"(<p class="quiet">What each rank ran{}, in order. ≠ marks a module that they ran unequally often.</p>)",
           tree.step ? fmt::format(" in step {}", *tree.step) : "");
  page.add(
      R"(<div class="scroll tall" tabindex="0"><table class="plain modules"><thead><tr><th scope="col">module</th>)");
  for (const Rank& rank : tree.ranks) {
    page.add(R"(<th scope="col" class="{}"><span class="ranks">rank {}</span></th>)",
             class_if(tree.is_first_culprit && &rank == &tree.ranks.front(), "culprit"), rank);
  }
  page.add("</tr></thead><tbody>");
  for (const ModuleTree::Row& row : tree.rows) {
    const bool differs =
        std::ranges::count(row.uses, row.uses.front().calls, &ModuleTree::Use::calls) != std::ssize(row.uses);
    const std::string_view path = module_path(row.name);
    page.add(R"(<tr class="{} {}"><th scope="row" style="--depth:{}"><code>{}</code>{}</th>)",
             class_if(differs, "differs"), class_if(path == tree.module_of_finding, "marked"), row.depth,
             path.empty() ? row.name : path, differs ? " ≠" : "");
    for (const ModuleTree::Use& use : row.uses) add_use(page, use);
    page.add("</tr>");
  }
  page.add("</tbody></table></div>");
}

}  // namespace oddrank::html
