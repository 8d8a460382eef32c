// Ranks that wait for one that is busy elsewhere. Slow is not hung, so this is an error only after a timeout.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "aggregator/result/stack_tree.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr Nanoseconds kShortestStall = 2 * kSecond;

// Follows the waits from one rank to those that wait for nobody.
struct Chain {
  std::set<Rank> waiting;
  std::set<Rank> busy;
};

Chain follow(const Evidence& evidence, const Ranks& starts) {
  Chain chain{{starts.begin(), starts.end()}, {}};
  std::set<const Ranks*> followed;
  for (Ranks queue = starts; !queue.empty();) {
    const Rank rank = queue.back();
    queue.pop_back();
    for (const BlockedThread& blocked : evidence.graph.blocked_threads(rank)) {
      for (const WaitEdge& edge : blocked.edges) {
        if (!followed.insert(edge.ranks.get()).second) continue;
        for (const Rank peer : *edge.ranks) {
          if (evidence.graph.has_left(peer) && edge.ranks->size() > 1) continue;
          if (!evidence.graph.is_waiting(peer)) {
            chain.busy.insert(peer);
          } else if (chain.waiting.insert(peer).second) {
            queue.push_back(peer);
          }
        }
      }
    }
  }
  for (const Rank rank : chain.busy) chain.waiting.erase(rank);
  return chain;
}

// The peer did arrive, but only after the wait had timed out.
std::optional<Finding> find_late_arrival(const Evidence& evidence, Rank victim) {
  const FailedWait& failure = *evidence.job.rank(victim).failed_wait;
  for (const CallPtr& call : failure.wait.calls) {
    const Arrival& late = call->last_partner;
    if (call->match != Match::kMatched || late.time <= failure.time || late.rank == victim) continue;
    Finding finding{
        .kind = FindingKind::kStall,
        .message = fmt::format("rank {} arrived {} after rank {} had entered {}, which had timed out by then",
                               late.rank, describe_duration(late.time - call->time), victim, name_operation(*call)),
        .culprits = {late.rank},
        .hint = "look at what the late rank does before this call, or raise the process group's timeout."};
    place_in_group(finding, *call);
    LocationList locations(evidence);
    name_compilation(evidence, late.rank, call->time, finding);
    locations.add(late.rank, "arrived late", late.site);
    locations.add(*call);
    finding.locations = locations.finish(finding.culprits);
    finding.consequences = describe_consequences(evidence, {}, false);
    return finding;
  }
  return std::nullopt;
}

Severity severity_of(const Evidence& evidence, bool has_timed_out, const Ranks& busy) {
  const auto is_unrecorded = [&](Rank rank) { return evidence.outcome(rank).status == RankStatus::kUnknown; };
  if (evidence.situation.stop == Stop::kHangTimeout || evidence.situation.stop == Stop::kCannotGoOn)
    return Severity::kError;
  if (evidence.situation.stop == Stop::kStillRunning || std::ranges::any_of(busy, is_unrecorded))
    return Severity::kNote;
  return has_timed_out ? Severity::kError : Severity::kWarning;
}

void word(const Evidence& evidence, const Ranks& waiting, Rank longest, Finding& finding) {
  const std::vector<WaitEdge>& edges = evidence.graph.blocked_threads(longest).front().edges;
  const Calls& calls = evidence.graph.blocked_threads(longest).front().wait.calls;
  const Call* call = !edges.empty()   ? &outermost(*edges.front().call)
                     : !calls.empty() ? &outermost(*calls.front())
                                      : nullptr;
  if (call != nullptr) place_in_group(finding, *call);
  const std::string duration =
      evidence.job.is_from_dumps() ? "" : " for " + describe_duration(evidence.graph.waited(longest));
  const std::string wait = fmt::format("{} {}{}{}", name_ranks(waiting), agree_with(waiting, "has waited"), duration,
                                       call != nullptr ? " in " + name_operation(*call) : "");
  const Ranks& busy = finding.culprits;
  if (!busy.empty()) {
    const bool is_unrecorded = evidence.outcome(busy.front()).status == RankStatus::kUnknown;
    const bool has_left = evidence.graph.has_left(busy.front());
    finding.message = fmt::format(
        "{} {} while {}", name_ranks(busy),
        agree_with(busy, is_unrecorded                                              ? "has not been heard of"
                         : evidence.job.rank(busy.front()).observation.is_suspended ? "is suspended"
                         : has_left                                                 ? "has left"
                         : evidence.graph.is_behind_kernel(busy.front()) ? "is stuck behind an earlier kernel"
                                                                         : "is busy elsewhere"),
        wait);
    finding.hint =
        evidence.graph.is_behind_kernel(busy.front())
            ? "`oddrank show` lists the kernels that it launched last. If they are meant to take so long, nothing is "
              "wrong."
            : "the stack shows where the time goes. If that work is meant to take so long, nothing is wrong.";
  } else if (edges.empty() && call != nullptr && !call->group->is_complete()) {
    finding.message = fmt::format("{}, and {} of the {} members have not joined", wait, call->group->unknown_members,
                                  call->group->size());
    finding.hint = "every member must make this call, with the same unique id and size.";
  } else if (edges.empty() && call != nullptr && is_leaving(call->op)) {
    finding.message = wait + ", although every peer has let go of the communicator";
    finding.hint = "NCCL also waits until every CUDA graph that holds the communicator's calls is destroyed.";
  } else if (edges.empty()) {
    finding.message = wait + ", although every peer has made its call";
    finding.hint = "the transfer itself is slow or stuck. Look at the network, and at the size of the data.";
    finding.details = compare_settings(evidence);
  } else {
    finding.message = wait + ", for each other";
    finding.hint =
        "a rank that polls, has a timeout, or has another thread at work may still go on. If none does, this is a "
        "deadlock.";
  }
}

}  // namespace

std::optional<Finding> find_stall(const Evidence& evidence) {
  const Ranks victims =
      evidence.ranks_where([&](Rank rank) { return evidence.outcome(rank).status == RankStatus::kVictim; });
  const auto is_held_up = [&](Rank rank) {
    return std::ranges::any_of(evidence.graph.blocked_threads(rank),
                               [](const BlockedThread& blocked) { return !blocked.edges.empty(); });
  };
  Ranks starts;
  std::ranges::copy_if(victims, std::back_inserter(starts), is_held_up);
  // A call that the library refuses fails at once, wherever the peers are.
  const auto was_kept_waiting = [&](Rank rank) { return oddrank::has_timed_out(evidence.job.rank(rank)); };
  if (!victims.empty() && std::ranges::none_of(victims, was_kept_waiting)) return std::nullopt;
  const bool has_timed_out = !starts.empty();
  for (const Rank victim : victims) {
    auto late = evidence.job.rank(victim).failed_wait ? find_late_arrival(evidence, victim) : std::nullopt;
    if (late) return late;
  }
  if (!has_timed_out && !victims.empty()) return std::nullopt;
  const bool is_asked_for =
      evidence.situation.stop == Stop::kHangTimeout || evidence.situation.stop == Stop::kStillRunning;
  if (!has_timed_out) {
    starts = evidence.ranks_where([&](Rank rank) {
      return !evidence.outcome(rank).is_dismissed && evidence.graph.waited(rank) >= (is_asked_for ? 1 : kShortestStall);
    });
  }
  if (starts.empty()) return std::nullopt;

  const Rank longest = std::ranges::max(starts, {}, [&](Rank rank) { return evidence.graph.waited(rank); });
  // Ranks that began to wait only a moment ago may be part of the job's normal traffic.
  std::erase_if(starts, [&](Rank rank) {
    return !has_timed_out && evidence.graph.waited(rank) < evidence.graph.waited(longest) / 2;
  });
  const Chain chain = follow(evidence, starts);
  const Ranks busy(chain.busy.begin(), chain.busy.end());
  const Ranks waiting = chain.waiting.empty() ? starts : Ranks(chain.waiting.begin(), chain.waiting.end());
  // A victim whose peers are all victims too was not kept waiting: the connection broke.
  const auto is_victim = [&](Rank rank) { return evidence.outcome(rank).status == RankStatus::kVictim; };
  if (has_timed_out && std::ranges::all_of(busy, is_victim)) return std::nullopt;

  Finding finding{
      .kind = FindingKind::kStall, .severity = severity_of(evidence, has_timed_out, busy), .culprits = busy};
  word(evidence, waiting, longest, finding);
  if (!busy.empty())
    name_compilation(evidence, busy.front(), evidence.graph.blocked_threads(longest).front().wait.since, finding);
  LocationList locations(evidence);
  for (const Rank rank : busy) locations.add_whereabouts(rank, true);
  for (const Rank rank : chain.waiting) locations.add_whereabouts(rank);
  finding.locations = locations.finish(busy);
  describe_blockages(evidence, busy, finding);
  // The stacks of two groups of busy ranks are printed in full. More are easier to read as a tree.
  if (std::ranges::count(finding.locations, true, &Location::is_stack_essential) > 2) {
    for (Location& row : finding.locations) row.is_stack_essential = false;
    std::ranges::move(draw_stack_tree(finding.locations), std::back_inserter(finding.details));
  }
  const RankState* first_busy = busy.empty() ? nullptr : &evidence.job.rank(busy.front());
  if (evidence.situation.stop == Stop::kStillRunning && first_busy != nullptr && first_busy->has_log &&
      !first_busy->observation.is_gone) {
    finding.details.push_back(
        fmt::format("To look at rank {}: gdb -p {}", busy.front(), first_busy->observation.main_thread));
  }
  finding.consequences = describe_consequences(evidence, {}, false);
  return finding;
}

}  // namespace oddrank
