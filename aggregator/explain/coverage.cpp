// What the logs do not show.
#include <fmt/format.h>

#include "aggregator/explain/explanations.h"
#include "tracer/reader/notation.h"

namespace oddrank {

namespace {

void add_overwritten(const Evidence& evidence, Coverage& coverage) {
  std::array<Ranks, 2> wrapped;  // before they were read, and afterwards
  std::array<std::uint64_t, 2> lost{};
  Ranks overrun;
  Ranks unsampled;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    const RankState& state = evidence.job.rank(rank);
    if (state.lost_activity != 0) overrun.push_back(rank);
    if (state.lost_life != 0 && state.is_fully_recorded()) unsampled.push_back(rank);
    if (!state.has_unread_evidence() || !state.is_fully_recorded()) continue;
    wrapped[state.observation.was_read_whole].push_back(rank);
    lost[state.observation.was_read_whole] += state.lost_records + (state.has_values ? state.lost_activity : 0);
  }
  if (!wrapped[0].empty()) {
    coverage.add_gap(fmt::format("{} records of {} were overwritten unread, and were not compared. Raise --log-limit",
                                 lost[0], name_ranks(wrapped[0])));
  }
  if (!wrapped[1].empty()) {
    coverage.notes.push_back(fmt::format("{} records of {} have been overwritten since `oddrank run` compared them",
                                         lost[1], name_ranks(wrapped[1])));
  }
  if (!overrun.empty()) {
    coverage.notes.push_back(
        fmt::format("older operators, kernels and allocations of {} were overwritten unread, and are not counted",
                    name_ranks(overrun)));
  }
  if (!unsampled.empty())
    coverage.notes.push_back(fmt::format("older stacks of {} were overwritten unread", name_ranks(unsampled)));
}

}  // namespace

Coverage assess_coverage(const Evidence& evidence, bool has_fault) {
  const JobState& job = evidence.job;
  Coverage coverage;
  const auto report = [&](std::string_view phrase, auto is_affected) {
    const Ranks ranks = evidence.ranks_where(is_affected);
    if (!ranks.empty()) coverage.add_gap(fmt::format("{} {}", name_ranks(ranks), agree_with(ranks, phrase)));
  };
  report("has no log", [&](Rank rank) { return !job.rank(rank).has_log && !job.rank(rank).is_part_of_another; });
  for (const Outage& outage : job.outages()) {
    const std::string node = fmt::format("node {} ({})", outage.host, name_ranks(outage.ranks));
    coverage.notes.push_back(outage.ended != 0 ? fmt::format("nothing was heard from {} for {}", node,
                                                             describe_duration(outage.ended - outage.began))
                                               : fmt::format("contact with {} was lost", node));
  }
  std::map<std::string, Ranks> defects;
  for (Rank rank = 0; rank < job.size(); ++rank) {
    if (const std::string& defect = job.rank(rank).observation.log_defect; !defect.empty())
      defects[defect].push_back(rank);
  }
  for (const auto& [defect, ranks] : defects)
    coverage.add_gap(fmt::format("the log of {} {}", name_ranks(ranks), defect));

  const auto has_joined = [&](Rank rank) {
    return job.rank(rank).has(identity_flags::kJoined | identity_flags::kAlone);
  };
  if (evidence.ranks_where(has_joined).empty()) {
    coverage.add_gap(
        "no communication was recorded: no rank got through init_process_group, MPI_Init or ncclCommInitRank");
  }
  const auto is_cut_short = [&](Rank rank) {
    const RankStatus status = evidence.outcome(rank).status;
    if (evidence.outcome(rank).is_dismissed) return false;
    return status == RankStatus::kRunning || status == RankStatus::kTerminated || status == RankStatus::kVictim;
  };
  // After a fault this goes without saying.
  if (!has_fault) report("did not run to the end", is_cut_short);
  coverage.is_complete &= evidence.ranks_where(is_cut_short).empty();

  add_overwritten(evidence, coverage);
  if (const std::optional<Statistics>& omitted = job.omitted()) {
    coverage.notes.push_back(fmt::format("{} collectives and {} messages agreed by their digests, and were not read",
                                         omitted->collectives, omitted->messages));
  }
  if (job.is_pairing_in_doubt()) {
    coverage.add_gap(
        "two living processes joined one rendezvous with the same rank. If they are of different worlds, those cannot "
        "be told apart, so no calls were compared");
  }
  if (job.has_unwatched_calls()) coverage.notes.emplace_back("device progress was not observed");
  for (const GroupState* group : job.groups()) {
    if (evidence.graph.is_mixed(*group)) {
      coverage.add_gap(fmt::format(
          "on {}, a collective of some ranks met sends and receives of others, so its calls were not compared",
          name_group(group->group)));
    }
    if (evidence.graph.is_outlived(*group)) {
      coverage.add_gap(fmt::format("a member of {} went on to another world, so its calls were not compared",
                                   name_group(group->group)));
    }
    if (group->collectives.has_uncompared_calls() || group->messages.has_uncompared_calls()) {
      coverage.add_gap(fmt::format("on {}, some members were so far ahead of others that not all calls were compared",
                                   name_group(group->group)));
    }
    const auto& pending = group->collectives.pending();
    const bool is_used = !group->messages.is_idle() || (!pending.empty() && pending.rbegin()->first > 0);
    if (has_fault || group->group.is_complete() || !is_used) continue;
    coverage.add_gap(fmt::format("{} of the {} members of {} left no log, so their calls were not compared",
                                 group->group.unknown_members, group->group.size(), name_group(group->group)));
  }
  for (const auto& [text, kind] : job.notes()) {
    if (kind == NoteKind::kHiddenCalls) coverage.add_gap(text);
    if (kind == NoteKind::kRemark) coverage.notes.push_back(text);
  }
  return coverage;
}

}  // namespace oddrank
