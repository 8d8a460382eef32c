#include <fmt/format.h>

#include "launcher/base/console.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/run_folder.h"
#include "launcher/views/activity_views.h"
#include "launcher/views/call_views.h"
#include "launcher/views/html_report.h"
#include "report/source_lines.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

void add_excerpts(const Report& report, html::Views& views) {
  constexpr int kContext = 2;
  constexpr std::size_t kMostExcerpts = 64;
  constexpr std::size_t kComparedLetters = 100;
  for (const Finding& finding : report.findings) {
    for (const Location& location : finding.locations) {
      const Frame* frame = location.focused();
      if (frame == nullptr || location.source.empty() || views.excerpts.size() == kMostExcerpts ||
          views.excerpts.contains({frame->file, frame->line}))
        continue;
      const int first = std::max(frame->line - kContext, 1);
      const auto marked = static_cast<std::size_t>(frame->line - first);
      std::vector<std::string> lines = read_source_lines(frame->file, first, marked + kContext + 1);
      // The analysis has made sure that the file is as it was in the run.
      if (marked >= lines.size() ||
          !without_indentation(lines[marked]).starts_with(location.source.substr(0, kComparedLetters)))
        continue;
      std::size_t indentation = std::string::npos;
      for (const std::string& line : lines) indentation = std::min(indentation, line.find_first_not_of(" \t"));
      for (std::string& line : lines) {
        line.erase(0, indentation);
        for (std::size_t tab = 0; (tab = line.find('\t', tab)) != std::string::npos;) line.replace(tab, 1, "    ");
      }
      views.excerpts[{frame->file, frame->line}] = {first, std::move(lines)};
    }
  }
}

Ranks most_telling_first(const PageSubject& subject) {
  constexpr std::size_t kTurns = 4;
  Ranks ranks;
  std::set<Rank> seen;
  const auto add = [&](Rank rank) {
    if (subject.attempt.logs.contains(rank) && seen.insert(rank).second) ranks.push_back(rank);
  };
  for (std::size_t turn = 0; turn < kTurns && subject.finding != nullptr; ++turn) {
    for (const Location& location : subject.finding->locations) {
      if (turn < location.ranks.size()) add(location.ranks[turn]);
    }
  }
  const auto peak_of = [](const DeviceSummary& device) {
    return device.memory.empty() ? 0 : std::ranges::max(device.memory, {}, &MemorySummary::peak).peak;
  };
  if (!subject.report.devices.empty()) add(std::ranges::max_element(subject.report.devices, {}, peak_of)->rank);
  for (const Rank rank : subject.culprits) add(rank);
  for (const auto& [rank, log] : subject.attempt.logs) add(rank);
  return ranks;
}

void draw_from_logs(const Report& report, html::Views& views) {
  const RunFolder folder = RunFolder::open(report.folder);
  LogSet logs(folder.log_folders(JobFile::read(folder.job_file()).value_or(JobFile{}).local_folder));
  logs.discover();
  if (logs.attempts().empty()) return;
  const Finding* finding = report.findings.empty() ? nullptr : &report.findings.front();
  const auto attempts = static_cast<int>(logs.attempts().size());
  const int number = finding != nullptr ? std::clamp(finding->launch, 1, attempts) : attempts;
  if (attempts > 1) views.notes.push_back(fmt::format("the views are of launch {} of {}", number, attempts));
  PageSubject subject{report, *std::next(logs.attempts().begin(), number - 1), finding};
  if (finding != nullptr) subject.culprits = {finding->culprits.begin(), finding->culprits.end()};
  subject.ranks = most_telling_first(subject);

  ShardingCollector shardings(subject);
  const RecentCalls recent(subject, shardings);
  draw_grids(subject, recent, views);
  views.waits = draw_waits(subject, recent);
  views.shardings = shardings.take();
  if (!recent.unread().empty()) {
    views.notes.push_back(
        fmt::format("the calls of {} were checked, but are too many for this page. `oddrank show` lists them",
                    name_ranks(recent.unread())));
  }
  draw_activity(subject, views);
}

}  // namespace

std::string html_report(const Report& report) {
  html::Views views;
  add_excerpts(report, views);
  try {
    if (!report.folder.empty()) draw_from_logs(report, views);
  } catch (const UsageError& error) {
    views.notes.push_back(fmt::format("nothing is drawn from the logs: {}", error.what()));
  }
  if (views.waits.edges.empty() && !report.findings.empty()) views.waits = draw_cycle(report, report.findings.front());
  return html::render_page(report, views);
}

}  // namespace oddrank
