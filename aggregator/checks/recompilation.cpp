// torch.compile at work on some ranks only, which keeps the others waiting.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {

std::optional<Finding> find_uneven_recompilation(const Evidence& evidence) {
  // Until all have finished, the others may merely not have got there.
  if (std::ranges::count(evidence.outcomes, RankStatus::kFinished, &RankOutcome::status) != evidence.job.size())
    return std::nullopt;
  std::map<std::string_view, std::map<int, Ranks>> by_count;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    if (evidence.job.rank(rank).gaps != 0) continue;
    for (const auto& [name, function] : evidence.job.rank(rank).compiled)
      by_count[name][function.recompilations].push_back(rank);
  }
  const auto uneven = std::ranges::find_if(by_count, [](const auto& entry) { return entry.second.size() > 1; });
  if (uneven == by_count.end()) return std::nullopt;

  const auto& [name, counts] = *uneven;
  const auto times = [](int count) {
    return count == 0 ? "never" : count == 1 ? "once" : fmt::format("{} times", count);
  };
  Finding finding{
      .kind = FindingKind::kRecompilation, .severity = Severity::kNote, .culprits = counts.rbegin()->second};
  finding.message =
      fmt::format("{} recompiled {} {}, {} {}", name_ranks(finding.culprits), name, times(counts.rbegin()->first),
                  name_ranks(counts.begin()->second), times(counts.begin()->first));
  finding.hint =
      "the other ranks wait meanwhile. Pad the inputs, or mark what varies as dynamic. --guards records all guards.";
  LocationList locations(evidence);
  for (const Rank rank : finding.culprits) {
    const CompiledFunction& function = evidence.job.rank(rank).compiled.at(std::string(name));
    locations.add(rank, "recompiled", function.site);
    if (rank != finding.culprits.front()) continue;
    if (function.step != kNoStep) finding.step = function.step;
    finding.details.push_back(fmt::format("The guard that failed last on rank {}: {}", rank, function.failed_guard));
  }
  finding.locations = locations.finish(finding.culprits);
  return finding;
}

void name_compilation(const Evidence& evidence, Rank late, Nanoseconds since, Finding& stall) {
  for (const auto& [name, function] : evidence.job.rank(late).compiled) {
    if (function.ended != 0 && function.ended < since) continue;
    const bool is_again = !function.failed_guard.empty();
    stall.details.push_back(fmt::format("Rank {} {} {}compiling {}{}{}", late, function.ended == 0 ? "is" : "was",
                                        is_again ? "re" : "", name, is_again ? ", because this guard failed: " : ".",
                                        function.failed_guard));
    return;
  }
}

}  // namespace oddrank
