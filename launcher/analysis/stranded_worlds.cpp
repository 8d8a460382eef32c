#include "launcher/analysis/stranded_worlds.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "tracer/reader/notation.h"

namespace oddrank {

void join_stranded_worlds(LogSet& logs, Report& report) {
  const auto is_stranded = [](const Attempt& attempt) {
    return std::ssize(attempt.logs) < attempt.state.size() && !attempt.state.is_pairing_in_doubt() &&
           std::ranges::all_of(attempt.logs, [&](const auto& entry) {
             const RankState& rank = attempt.state.rank(entry.first);
             return rank.is_starting() && rank.start.contains(NoteKind::kRendezvous);
           });
  };
  std::set<int> launches;
  std::set<Rank> seen;
  std::vector<std::pair<Ranks, std::string>> parts;
  int size = 0;
  bool has_given_up = false;
  for (int number = 0; const Attempt& attempt : logs.attempts()) {
    ++number;
    if (!is_stranded(attempt)) continue;
    auto& [ranks, address] =
        parts.emplace_back(Ranks{}, attempt.state.rank(attempt.logs.begin()->first).start.at(NoteKind::kRendezvous));
    for (const auto& [rank, log] : attempt.logs) {
      if (!seen.insert(rank).second) return;
      ranks.push_back(rank);
    }
    if (const int earlier = std::exchange(size, attempt.state.size()); earlier != 0 && earlier != size) return;
    launches.insert(number);
    has_given_up |= attempt.state.rank(attempt.logs.begin()->first).failed_wait.has_value();
  }
  const auto is_of_part = [&](const Finding& finding) { return launches.contains(finding.launch); };
  const auto first = std::ranges::find_if(report.findings, is_of_part);
  if (parts.size() < 2 || std::ssize(seen) != size || first == report.findings.end()) return;
  std::ranges::stable_sort(parts, {}, [](const auto& part) { return part.first.size(); });
  Finding joint = *first;
  joint.message = fmt::format("the ranks meet at different addresses: {} at {}, {} at {}", name_ranks(parts[0].first),
                              parts[0].second, name_ranks(parts.back().first), parts.back().second);
  joint.culprits = parts[0].first.size() < parts.back().first.size() ? parts[0].first : Ranks{};
  joint.hint = "give all ranks the same MASTER_ADDR and MASTER_PORT, or the same init_method.";
  if (has_given_up) joint.severity = Severity::kError;
  joint.locations.clear();
  for (const Finding& finding : report.findings) {
    if (is_of_part(finding))
      std::ranges::copy_if(finding.locations, std::back_inserter(joint.locations),
                           [](const Location& row) { return row.focus.has_value(); });
  }
  *first = std::move(joint);
  report.findings.erase(std::remove_if(std::next(first), report.findings.end(), is_of_part), report.findings.end());
}

}  // namespace oddrank
