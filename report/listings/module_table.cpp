#include "report/listings/module_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "report/escaping.h"
#include "report/json_text.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

using ByRank = std::map<Rank, ModuleTotals>;

// "3.1 ms" if the ranks agree, and otherwise "3.1-9.0 ms (rank 2)".
template <class Measure, class Describe>
std::string spread(const ByRank& ranks, Measure measure, Describe describe) {
  const auto [least, most] =
      std::ranges::minmax_element(ranks, {}, [&](const auto& entry) { return std::invoke(measure, entry.second); });
  std::string low = describe(std::invoke(measure, least->second));
  const std::string high = describe(std::invoke(measure, most->second));
  if (low == high) return low;
  const std::size_t unit = low.find(' ');
  const bool has_same_unit = unit != std::string::npos && high.ends_with(low.substr(unit));
  return fmt::format("{}-{} (rank {})", has_same_unit ? low.substr(0, unit) : low, high, most->first);
}

// Each distinct line once, with the ranks that have it unless all do.
std::vector<std::string> details_of(const ByRank& ranks, std::size_t rank_count) {
  std::map<std::string, Ranks> lines;
  for (const auto& [rank, totals] : ranks) {
    for (const auto& [what, traffic] : totals.collectives)
      lines[fmt::format("{}: {} x, {}", what, traffic.calls, describe_bytes(traffic.bytes))].push_back(rank);
    for (const auto& [route, count] : totals.redistributions)
      lines[fmt::format("redistributed {}: {} x", route, count)].push_back(rank);
    if (!totals.placements.empty())
      lines[fmt::format("placements: {}", fmt::join(totals.placements, "; "))].push_back(rank);
  }
  std::vector<std::string> details;
  details.reserve(lines.size());
  for (const auto& [line, having] : lines)
    details.push_back(printable(line) + (having.size() == rank_count ? "" : "   " + name_ranks(having)));
  return details;
}

}  // namespace

std::string render_modules_text(const std::vector<const ModuleRow*>& rows, const Ranks& ranks) {
  struct Line {
    std::array<std::string, 5> cells;
    std::vector<std::string> details;
  };
  std::vector<Line> lines{{{"module", "phase", "operators", "time", "peak memory"}}};
  for (const ModuleRow* row : rows) {
    const std::string name(shown_name(row->name));
    const std::string indent(name.empty() ? 0 : 2 * static_cast<std::size_t>(std::ranges::count(name, '.') + 1), ' ');
    std::string title = indent + (name.empty() ? "(all)" : printable(name));
    for (const auto& [phase, totals] : row->phases) {
      lines.push_back(
          {{std::exchange(title, ""), std::string(name_in(kPhaseNames, phase)),
            spread(totals, &ModuleTotals::operators, [](std::uint64_t count) { return std::to_string(count); }),
            spread(totals, &ModuleTotals::time, describe_short_duration),
            spread(totals, &ModuleTotals::peak_bytes, describe_bytes)},
           details_of(totals, ranks.size())});
    }
  }
  // A name that is too long for its column gets a line of its own, as does the last column if it does not fit.
  constexpr std::size_t kPageWidth = 100;
  constexpr std::size_t kWidestName = 30;
  std::array<std::size_t, 4> widths{};
  for (const Line& line : lines) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      if (column != 0 || line.cells[0].size() <= kWidestName)
        widths[column] = std::max(widths[column], line.cells[column].size());
    }
  }
  std::string text = fmt::format("Totals for {}{}.\nA module includes those within it.\n\n",
                                 ranks.size() > 1 ? "each of " : "", name_ranks(ranks));
  for (Line& line : lines) {
    if (line.cells[0].size() > kWidestName) text += std::exchange(line.cells[0], "") + "\n";
    std::string row;
    for (std::size_t column = 0; column < line.cells.size(); ++column) {
      if (row.size() + line.cells[column].size() > kPageWidth) {
        text += row.substr(0, row.find_last_not_of(' ') + 1) + "\n";
        row = fmt::format("{:{}}    {}: ", "", widths[0], lines.front().cells[column]);
      }
      row += column < widths.size() ? fmt::format("{:{}}  ", line.cells[column], widths[column]) : line.cells[column];
    }
    text += row + "\n";
    for (const std::string& detail : line.details) {
      const std::size_t indent = std::min(widths[0] + 4, kPageWidth - std::min(kPageWidth - 2, detail.size()));
      text += fmt::format("{:{}}{}\n", "", indent, detail);
    }
  }
  return text;
}

std::string render_modules_json(const std::vector<const ModuleRow*>& rows) {
  Json modules = Json::array();
  for (const ModuleRow* row : rows) {
    for (const auto& [phase, ranks] : row->phases) {
      for (const auto& [rank, totals] : ranks) {
        Json collectives = Json::object();
        for (const auto& [what, traffic] : totals.collectives)
          collectives[what] = {{"calls", traffic.calls}, {"bytes", traffic.bytes}};
        modules.push_back({{"module", row->name.empty() ? Json() : Json(shown_name(row->name))},
                           {"phase", name_in(kPhaseNames, phase)},
                           {"rank", rank},
                           {"operators", totals.operators},
                           {"nanoseconds", totals.time},
                           {"peak_bytes", totals.peak_bytes},
                           {"collectives", collectives},
                           {"placements", totals.placements},
                           {"redistributions", totals.redistributions}});
      }
    }
  }
  return dump({{"schema_version", 1}, {"modules", modules}}, 2);
}

}  // namespace oddrank
