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
  for (Rank rank = 0; rank < evidence.world.size(); ++rank) {
    if (!evidence.graph.is_waiting(rank)) continue;
    const Blockage& blockage = evidence.graph.blockages(rank).front();
    if (blockage.needs.empty() && blockage.wait.calls.empty()) continue;
    const Ranks* list = blockage.needs.size() == 1 ? blockage.needs.front().ranks.get() : nullptr;
    Overview::Waiting*& entry = by_list[list];
    if (entry == nullptr || list == nullptr) {
      const Call& call =
          outermost(blockage.needs.empty() ? *blockage.wait.calls.front() : *blockage.needs.front().call);
      std::set<Rank> awaited;
      for (const Need& need : blockage.needs) awaited.insert(need.ranks->begin(), need.ranks->end());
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

Overview take_overview(World& world, const Situation& situation, Symbolizer& symbolizer) {
  world.accept_calls_before(situation.now - std::min(situation.now, kSettlingTime));
  SourceMap sources = source_map_of(world, symbolizer);
  const std::vector<Fate> fates = judge_fates(world, situation);
  const WaitGraph graph(world, fates, situation, &sources);
  const Evidence evidence{world, situation, fates, graph, sources};

  std::map<std::uint32_t, Ranks> steps;
  LocationList locations(evidence);
  for (Rank rank = 0; rank < world.size(); ++rank) {
    locations.add_whereabouts(rank);
    const CallPtr& call = world.rank(rank).last_call;
    if (call && call->step != kNoStep && world.has_steps()) steps[call->step].push_back(rank);
  }
  Overview overview{world.size(), {}, locations.finish({}), list_waits(evidence)};
  for (auto& [number, ranks] : steps) overview.steps.push_back({number, std::move(ranks)});
  return overview;
}

}  // namespace oddrank
