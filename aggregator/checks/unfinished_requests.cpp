// MPI requests that a rank neither completed nor freed before it called MPI_Finalize.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {

std::optional<Finding> find_unfinished_requests(const Evidence& evidence) {
  Calls unfinished;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    const RankState& state = evidence.job.rank(rank);
    // Callbacks may still complete requests while MPI_Finalize runs.
    if (!state.finalize || !state.finalize->is_finished || !state.is_fully_recorded()) continue;
    for (const auto& [id, call] : state.open_calls) {
      if (call->library().may_buffer && call->has(call_flags::kImmediate) && !is_probe(call->op) && !call->has_failed)
        unfinished.push_back(call);
    }
  }
  if (unfinished.empty()) return std::nullopt;
  std::ranges::sort(unfinished, {}, [](const CallPtr& call) { return std::pair(call->rank, call->time); });
  Ranks ranks = ranks_of(unfinished);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());

  Finding finding{.kind = FindingKind::kUnfinishedRequest, .severity = Severity::kWarning};
  if (std::ssize(ranks) < evidence.job.size()) finding.culprits = ranks;
  finding.message = fmt::format("{} called MPI_Finalize without completing {}", name_ranks(ranks),
                                unfinished.size() == 1 ? "its " + name_operation(*unfinished.front())
                                                       : fmt::format("{} requests", unfinished.size()));
  finding.hint =
      "until MPI_Wait or MPI_Test has completed a request, its buffer may be neither read nor reused. Cancel a receive "
      "that is no longer needed, and then wait for it.";
  LocationList locations(evidence);
  locations.add(unfinished);
  finding.locations = locations.finish(finding.culprits);
  return finding;
}

}  // namespace oddrank
