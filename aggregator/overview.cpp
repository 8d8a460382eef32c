#include "aggregator/overview.h"

#include <algorithm>
#include <set>

#include "aggregator/explain/evidence.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

std::vector<Overview::Waiting> list_waits(const Evidence& evidence) {
  std::map<std::pair<std::string, Ranks>, Overview::Waiting> alike;
  // All who wait in one collective share their list, which may be long.
  std::map<const Ranks*, Overview::Waiting*> by_list;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    if (!evidence.graph.is_waiting(rank)) continue;
    const BlockedThread& blocked = evidence.graph.blocked_threads(rank).front();
    if (blocked.edges.empty() && blocked.wait.calls.empty()) continue;
    const Ranks* list = blocked.edges.size() == 1 ? blocked.edges.front().ranks.get() : nullptr;
    Overview::Waiting*& entry = by_list[list];
    if (entry == nullptr || list == nullptr) {
      const Call& call = outermost(blocked.edges.empty() ? *blocked.wait.calls.front() : *blocked.edges.front().call);
      std::set<Rank> awaited;
      for (const WaitEdge& edge : blocked.edges) awaited.insert(edge.ranks->begin(), edge.ranks->end());
      Overview::Waiting waiting{
          {}, {awaited.begin(), awaited.end()}, name_operation(call) + " on " + name_group(*call.group)};
      entry = &alike.try_emplace({waiting.call, waiting.awaited}, waiting).first->second;
    }
    entry->ranks.push_back(rank);
    entry->longest = std::max(entry->longest, evidence.graph.waited(rank));
  }
  std::vector<Overview::Waiting> waits;
  waits.reserve(alike.size());
  for (auto& [key, waiting] : alike) waits.push_back(std::move(waiting));
  // Waits for a rank that is itself not waiting are where the chains end.
  const auto order = [&](const Overview::Waiting& waiting) {
    const auto is_at_work = [&](Rank rank) { return !evidence.graph.is_waiting(rank); };
    return std::pair(std::ranges::any_of(waiting.awaited, is_at_work), waiting.longest);
  };
  std::ranges::stable_sort(waits, std::greater{}, order);
  return waits;
}

}  // namespace

Overview take_overview(JobState& job, const Situation& situation, Symbolizer& symbolizer) {
  job.accept_calls_before(situation.now - std::min(situation.now, kSettlingTime));
  SourceMap sources = source_map_of(job, symbolizer);
  const std::vector<RankOutcome> outcomes = judge_outcomes(job, situation);
  const WaitGraph graph(job, outcomes, situation, &sources);
  const Evidence evidence{job, situation, outcomes, graph, sources};

  std::map<std::uint32_t, Ranks> steps;
  LocationList locations(evidence);
  for (Rank rank = 0; rank < job.size(); ++rank) {
    locations.add_whereabouts(rank);
    const CallPtr& call = job.rank(rank).last_call;
    if (call && call->step != kNoStep && job.has_steps()) steps[call->step].push_back(rank);
  }
  Overview overview{job.size(), {}, locations.finish({}), list_waits(evidence)};
  for (auto& [number, ranks] : steps) overview.steps.push_back({number, std::move(ranks)});
  return overview;
}

}  // namespace oddrank
