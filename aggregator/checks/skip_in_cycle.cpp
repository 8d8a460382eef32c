// A cycle that came about because ranks left out a call, and went on to wait in a later one.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

const TrackedCall* call_that_holds(const Evidence& evidence, Rank rank) {
  const std::vector<const WaitEdge*> edges = evidence.graph.unmet_edges(rank);
  return edges.empty() ? nullptr : &outermost(*edges.front()->call);
}

// Ranks have gone from the call before `made` through `missed` to `made`, but none had taken the short way before.
bool has_skipped(const CallOrder& order, const TrackedCall& made, const TrackedCall& missed) {
  const RawStack* before = made.previous_site;
  return made.site != missed.site && !made.site->empty() && order.has_followed(before, missed.site) &&
         !order.has_followed(before, made.site, std::min(made.time, missed.time)) &&
         order.leads_to(missed.site, made.site, before);
}

}  // namespace

std::optional<Finding> find_skip_in_cycle(const Evidence& evidence) {
  const std::optional<Finding> deadlock = find_deadlock(evidence);
  if (!deadlock) return std::nullopt;
  const TrackedCall* missed = nullptr;
  std::set<Rank> skippers;
  std::set<const Ranks*> followed;
  for (const Rank rank : evidence.graph.stuck_ranks()) {
    for (const WaitEdge* edge : evidence.graph.unmet_edges(rank)) {
      if (!followed.insert(edge->ranks.get()).second) continue;
      const TrackedCall& awaited = outermost(*edge->call);
      for (const Rank absent : *edge->ranks) {
        const TrackedCall* made = is_collective(awaited.op) ? call_that_holds(evidence, absent) : nullptr;
        if (made == nullptr || !has_skipped(evidence.job.call_order(), *made, awaited)) continue;
        // If ranks seem to have skipped each other's calls, they make them in different orders.
        if (missed != nullptr && missed->site != awaited.site) return std::nullopt;
        missed = &awaited;
        skippers.insert(absent);
      }
    }
  }
  if (missed == nullptr) return std::nullopt;

  Finding finding{.kind = FindingKind::kMissingCollective, .culprits = {skippers.begin(), skippers.end()}};
  const TrackedCall& made = *call_that_holds(evidence, finding.culprits.front());
  place_in_group(finding, *missed);
  finding.message = fmt::format("{} skipped the {}{}", name_ranks(finding.culprits), name_operation(*missed),
                                phrase_place(evidence, missed->site, made.site));
  finding.details = {fmt::format("It went straight on to the {}{}, on {}.", name_operation(made),
                                 phrase_place(evidence, made.site, missed->site), name_group(*made.group))};
  finding.consequences = deadlock->consequences;
  finding.consequences.insert(finding.consequences.begin(), deadlock->message);
  finding.hint =
      "every rank must make the call. If it is conditional, decide together: all-reduce the condition first.";
  LocationList locations(evidence);
  locations.add_whereabouts(missed->rank);
  for (const Rank rank : evidence.graph.stuck_ranks()) locations.add_whereabouts(rank);
  finding.locations = locations.finish(finding.culprits);
  return finding;
}

}  // namespace oddrank
