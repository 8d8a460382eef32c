#include "report/listings/status.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/result/stack_tree.h"
#include "report/escaping.h"
#include "report/json_text.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kMostStatusRows = 12;

std::string status_heading(const JobStatus& status) {
  std::string text = status.stop == Stop::kStillRunning ? "running" : "ended";
  if (status.exit_status) text += fmt::format(" with status {}", *status.exit_status);
  if (status.attempt == 0) return text + ": no rank has been seen";
  const Overview& overview = status.overview;
  text += fmt::format(": {} rank{} on {} node{}", overview.ranks, overview.ranks == 1 ? "" : "s", status.nodes,
                      status.nodes == 1 ? "" : "s");
  if (status.attempt > 1) text += fmt::format(", attempt {}", status.attempt);
  if (overview.steps.size() == 1) text += fmt::format(", step {}", overview.steps.front().number);
  if (overview.steps.size() > 1) {
    text += fmt::format(", steps {} ({}) to {}", overview.steps.front().number,
                        name_ranks(overview.steps.front().ranks), overview.steps.back().number);
  }
  return text;
}

std::string status_place(const JobStatus& status, const Location& location) {
  const Frame* frame = location.focused();
  if (frame == nullptr) return "";
  if (frame->file.empty()) return frame->function;
  const std::string folder = status.directory + "/";
  return fmt::format("{}:{}", frame->file.starts_with(folder) ? frame->file.substr(folder.size()) : frame->file,
                     frame->line);
}

std::string status_table(const std::vector<std::vector<std::string>>& rows, std::size_t total) {
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], printable(row[column]).size());
  }
  std::string text = rows.empty() ? "" : "\n";
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      if (widths[column] != 0) line += fmt::format("  {:<{}}", printable(row[column]), widths[column]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return total > rows.size() ? text + fmt::format("  ... and {} more; --format json has all\n", total - rows.size())
                             : text;
}

}  // namespace

std::string render_status_text(const JobStatus& status) {
  const Overview& overview = status.overview;
  // The few that stand apart matter most.
  std::vector<const Location*> rarest_first;
  rarest_first.reserve(overview.locations.size());
  for (const Location& location : overview.locations) rarest_first.push_back(&location);
  std::ranges::stable_sort(rarest_first, {}, [](const Location* location) { return location->ranks.size(); });
  std::vector<std::vector<std::string>> places;
  for (const Location* location : rarest_first) {
    if (places.size() < kMostStatusRows)
      places.push_back(
          {name_ranks(location->ranks), location->activity, location->module, status_place(status, *location)});
  }
  std::vector<std::vector<std::string>> waits;
  for (const Overview::Waiting& waiting : overview.waits) {
    if (waits.size() == kMostStatusRows) break;
    const std::string whom = waiting.awaited.empty() ? "the transfer" : name_ranks(waiting.awaited);
    waits.push_back({fmt::format("{} {} for {}", name_ranks(waiting.ranks), agree_with(waiting.ranks, "waits"), whom),
                     "in " + waiting.call, describe_duration(waiting.longest)});
  }
  std::string text = status_heading(status) + "\n" + status_table(places, overview.locations.size()) +
                     status_table(waits, overview.waits.size());
  const std::vector<std::string> tree = draw_stack_tree(overview.locations);
  if (!tree.empty()) text += "\n";
  for (const std::string& line : tree) text += "  " + printable(line) + "\n";
  for (const std::string& host : status.lost_nodes)
    text += fmt::format("\n  node {} is out of reach\n", printable(host));
  return text;
}

std::string render_status_json(const JobStatus& status) {
  const Overview& overview = status.overview;
  Json steps = Json::array();
  for (const Overview::Step& step : overview.steps) steps.push_back({{"step", step.number}, {"ranks", step.ranks}});
  Json locations = Json::array();
  for (const Location& location : overview.locations) {
    const Frame* frame = location.focused();
    const bool has_line = frame != nullptr && !frame->file.empty();
    locations.push_back({{"ranks", location.ranks},
                         {"activity", location.activity},
                         {"module", location.module.empty() ? Json() : Json(location.module)},
                         {"file", has_line ? Json(frame->file) : Json()},
                         {"line", has_line ? Json(frame->line) : Json()},
                         {"stack", stack_to_json(location.stack)}});
  }
  Json waits = Json::array();
  for (const Overview::Waiting& waiting : overview.waits) {
    waits.push_back({{"ranks", waiting.ranks},
                     {"for_ranks", waiting.awaited},
                     {"call", waiting.call},
                     {"seconds", static_cast<double>(waiting.longest) / kSecond}});
  }
  return dump({{"end", name_in(kStopNames, status.stop)},
               {"exit_status", or_null(status.exit_status)},
               {"attempt", status.attempt},
               {"ranks", overview.ranks},
               {"nodes", status.nodes},
               {"lost_nodes", status.lost_nodes},
               {"steps", steps},
               {"locations", locations},
               {"waits", waits}},
              2);
}

}  // namespace oddrank
