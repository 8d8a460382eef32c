#include <cctype>
#include <set>

#include "report/html/sections.h"

namespace oddrank::html {
namespace {

constexpr std::array<std::string_view, 5> kStateClasses{"unknown", "absent", "unfinished", "failed", "made"};
constexpr std::array<std::string_view, 5> kStateWords{"not in what was read of the log", "never called",
                                                      ", did not finish", ", failed", ""};

// "AR" for all_reduce, "Br" for broadcast.
std::string abbreviate(Op op) {
  const std::string_view name = traits(op).name;
  if (name.find('_') == std::string_view::npos) return {static_cast<char>(std::toupper(name[0])), name[1]};
  std::string initials;
  for (std::size_t index = 0; index < name.size() && initials.size() < 3; ++index) {
    if (index == 0 || name[index - 1] == '_') initials += static_cast<char>(std::toupper(name[index]));
  }
  return initials;
}

int hue_of(Op op) {
  if (op == Op::kAllReduce) return 1;
  if (op == Op::kAllGather || op == Op::kAllGatherV) return 2;
  if (op == Op::kReduceScatter || op == Op::kReduceScatterV) return 3;
  return is_rooted(op) ? 4 : 0;
}

// "0-5,7", with nothing left out, for the script.
std::string list_runs(const Ranks& sorted) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
    while (last + 1 < sorted.size() && sorted[last + 1] == sorted[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", sorted[first]);
    if (last != first) text += fmt::format("-{}", sorted[last]);
  }
  return text;
}

void add_row(Markup& page, const Grid& grid, const Grid::Row& row, std::set<Op>& used) {
  page.add(R"(<tr class="{}" data-ranks="{}"><th scope="row" title="{}">{})",
           row.is_culprit ? "culprit" : class_if(row.cells.empty(), "unread"), list_runs(row.ranks),
           name_ranks(row.ranks), cut_to(name_ranks(row.ranks), 28));
  if (row.ranks.size() > 2) page.add(R"( <span class="quiet">({})</span>)", row.ranks.size());
  page.add("</th>");
  if (row.cells.empty())
    page.add(R"(<td class="remark" colspan="{0}" title="{1}">{1}</td>)", grid.call_numbers.size(), row.remark);
  for (std::size_t column = 0; column < row.cells.size(); ++column) {
    const Grid::Cell& cell = row.cells[column];
    const bool is_call = cell.state > CellState::kAbsent;
    if (is_call) used.insert(cell.op);
    page.add(R"(<td class="{} hue{} {}" title="#{} {}{}">{}</td>)", name_in(kStateClasses, cell.state), hue_of(cell.op),
             class_if(cell.is_odd, "odd"), grid.call_numbers[column], cell.text, name_in(kStateWords, cell.state),
             is_call                            ? abbreviate(cell.op)
             : cell.state == CellState::kAbsent ? "–"
                                                : "?");
  }
  page.add("</tr>");
}

void add_grid(Markup& page, const Grid& grid, bool is_open) {
  page.add(R"(<details class="group" {}><summary>{} <span class="quiet">{} member{}</span></summary>)",
           class_if(is_open, "open"), grid.group, grid.members, grid.members == 1 ? "" : "s");
  page.add(
      R"(<div class="scroll"><table class="grid" role="grid" aria-label="Collectives of {}"><thead><tr><th scope="col">call</th>)",
      grid.group);
  // Long numbers would make the columns wide, so only some of them are written out.
  const std::uint64_t spacing = grid.call_numbers.back() < 1000 ? 1 : 4;
  for (const std::uint64_t number : grid.call_numbers) {
    const bool is_written = number % spacing == grid.call_of_finding.value_or(0) % spacing;
    page.add(R"(<th scope="col" class="{}"><span class="{}">{}</span></th>)",
             class_if(number == grid.call_of_finding, "marked"), class_if(!is_written, "unwritten"), number);
  }
  page.add("</tr></thead><tbody>");
  std::set<Op> used;
  for (const Grid::Row& row : grid.rows) add_row(page, grid, row, used);
  page.add(R"(</tbody></table></div><p class="legend">)");
  for (const Op op : used)
    page.add(R"(<span><i class="made hue{}">{}</i> {}</span>)", hue_of(op), abbreviate(op), traits(op).name);
  page.add(
      R"(<span><i class="made odd"></i> odd one out</span><span><i class="unfinished hue0"></i> did not finish</span>)"
      R"(<span><i class="absent">–</i> never called</span></p></details>)");
}

}  // namespace

void add_grids(Markup& page, const std::vector<Grid>& grids) {
  for (const Grid& grid : grids) {
    const auto has_unfinished_call = [](const Grid::Row& row) {
      return std::ranges::count(row.cells, CellState::kUnfinished, &Grid::Cell::state) != 0;
    };
    add_grid(page, grid, &grid == &grids.front() || std::ranges::any_of(grid.rows, has_unfinished_call));
  }
}

}  // namespace oddrank::html
