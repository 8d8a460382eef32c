// Causes within one rank, which are recorded in healthy jobs too, and so serve only to explain a fault.
#include <fmt/format.h>

#include <algorithm>

#include <span>
#include "aggregator/explain/explanations.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// The rank's exception, if the rank has made no call since, other than that which the finding is about.
const LifeEvent* fresh_exception(const Evidence& evidence, const Location& row, Rank rank) {
  const RankState& state = evidence.job.rank(rank);
  if (!state.caught || !state.last_call || (state.failed_wait && state.failed_wait->time <= state.caught->time))
    return nullptr;
  const Nanoseconds last_good =
      row.time != 0 && row.time <= state.last_transfer ? row.previous_call : state.last_transfer;
  const bool is_before_call =
      row.time == 0 || state.caught->time < (rank == row.ranks.front() ? row.time : state.last_call->time);
  return state.caught->time > last_good && is_before_call ? &*state.caught : nullptr;
}

bool has_unwound(const LifeEvent& exception, const std::vector<Frame>& stack) {
  const auto unwound =
      std::span(*exception.stack)
          .first(std::min<std::size_t>(exception.stack->size(), static_cast<std::size_t>(std::max(exception.code, 0))));
  return std::ranges::any_of(unwound, [&](const RawFrame& left) {
    return std::ranges::any_of(
        stack, [&](const Frame& frame) { return frame.function == left.function && frame.file == left.file; });
  });
}

Ranks find_raisers(const Evidence& evidence, const Finding& finding) {
  std::map<Rank, const LifeEvent*> raised;
  std::vector<const Location*> peers;
  for (const Location& row : finding.locations) {
    const std::size_t before = raised.size();
    for (const Rank rank : row.ranks) {
      if (const LifeEvent* exception = fresh_exception(evidence, row, rank)) raised.emplace(rank, exception);
    }
    if (raised.size() == before && !raised.contains(row.ranks.front())) peers.push_back(&row);
  }
  Ranks raisers;
  for (const auto& [rank, exception] : raised) {
    const auto is_left = [&, exception = exception](const Location* peer) {
      return has_unwound(*exception, peer->stack);
    };
    if (std::ranges::any_of(peers, is_left)) raisers.push_back(rank);
  }
  return raisers;
}

std::vector<Location> locate_exceptions(const Evidence& evidence, const Ranks& raisers) {
  LocationList locations(evidence);
  for (const Rank rank : raisers) {
    const RankState& state = evidence.job.rank(rank);
    locations.add(rank, from_exception(state, *state.caught).ending, state.caught->stack, true);
  }
  return locations.finish(raisers);
}

void put_culprits_first(Finding& finding) {
  const auto is_culprit = [&](const Location& row) {
    return std::ranges::count(finding.culprits, row.ranks.front()) != 0;
  };
  std::stable_partition(finding.locations.begin(), finding.locations.end(), is_culprit);
}

void put_in_front(std::vector<Location> rows, Finding& finding) {
  put_culprits_first(finding);
  finding.locations.insert(finding.locations.begin(), rows.begin(), rows.end());
}

// Whether the exception was caught in a function that the peer is still in, and at or before the peer's line there.
bool has_jumped_over(const Evidence& evidence, const LifeEvent& exception, const Location& peer) {
  const std::vector<Frame>& stack = evidence.sources.frames(*exception.stack);
  if (exception.code < 0 || exception.code >= std::ssize(stack)) return false;
  const Frame& catcher = stack[static_cast<std::size_t>(exception.code)];
  return std::ranges::any_of(peer.stack, [&](const Frame& frame) {
    return frame.function == catcher.function && frame.file == catcher.file && frame.line >= catcher.line;
  });
}

// A rank that drops a batch on an exception stays in step for long, and only at the end is a turn ahead of its peers.
void trace_to_dropped_turn(const Evidence& evidence, Finding& finding) {
  const bool is_out_of_step = finding.kind == FindingKind::kCollectiveMismatch ||
                              finding.kind == FindingKind::kMissingCollective || finding.kind == FindingKind::kStall;
  if (!is_out_of_step || finding.is_skip) return;
  Ranks raisers;
  for (const Location& row : finding.locations) {
    for (const Rank rank : row.ranks) {
      const RankState& state = evidence.job.rank(rank);
      const auto is_left_behind = [&](const Location& peer) {
        return peer.time != 0 && &peer != &row &&
               evidence.job.rank(peer.ranks.front()).caught_count < state.caught_count &&
               has_jumped_over(evidence, *state.caught, peer);
      };
      const bool is_suspect = finding.culprits.empty() || std::ranges::count(finding.culprits, rank) != 0;
      if (state.caught && is_suspect && std::ranges::any_of(finding.locations, is_left_behind)) raisers.push_back(rank);
    }
  }
  if (raisers.empty()) return;
  std::ranges::sort(raisers);
  raisers.erase(std::unique(raisers.begin(), raisers.end()), raisers.end());
  const RankState& first = evidence.job.rank(raisers.front());
  const bool has_step = evidence.job.has_steps() && first.caught->step != kNoStep;
  finding.details.insert(
      finding.details.begin(),
      fmt::format("Earlier{}, {} {}", has_step ? fmt::format(", in step {}", first.caught->step) : "",
                  name_ranks(raisers), from_exception(first, *first.caught).describe()));
  finding.details.insert(finding.details.begin() + 1,
                         "The program caught it. If that left out a turn of the loop, it left out its calls too.");
  finding.hint = "fix this exception first. To drop a batch, all ranks must agree on it: all-reduce a flag.";
  finding.culprits = raisers;
  put_culprits_first(finding);
  std::ranges::move(locate_exceptions(evidence, raisers), std::back_inserter(finding.locations));
}

}  // namespace

void trace_to_exception(const Evidence& evidence, Finding& finding) {
  const auto is_explained = [](const Location& row) {
    return row.activity.starts_with("raised ") || row.activity == "ran out of memory";
  };
  if (std::ranges::any_of(finding.locations, is_explained)) return;
  const Ranks raisers = find_raisers(evidence, finding);
  if (raisers.empty()) return trace_to_dropped_turn(evidence, finding);
  const RankState& first = evidence.job.rank(raisers.front());
  const RankOutcome outcome = from_exception(first, *first.caught);
  // A rank that crashed later has a cause of its own.
  if (finding.kind == FindingKind::kRankFailure && finding.culprits != raisers && !finding.culprits.empty()) return;

  finding.consequences.insert(finding.consequences.begin(), std::move(finding.message));
  finding.message = fmt::format("{} {}", name_ranks(raisers), outcome.describe());
  finding.details = {"The exception was caught, but the other ranks went on without knowing of it."};
  finding.hint = "fix this exception first. If the program is to survive it, all ranks must agree on what to do next.";
  finding.culprits = raisers;
  if (finding.severity == Severity::kError && first.last_transfer < first.caught->time)
    finding.kind = FindingKind::kRankFailure;
  place_in_model(finding, Place{.module = &first.caught->module, .step = first.caught->step});
  put_in_front(locate_exceptions(evidence, raisers), finding);
}

void trace_to_recomputation(const Evidence& evidence, Finding& finding) {
  Calls earliest;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    const RankState& state = evidence.job.rank(rank);
    const CallPtr& call = state.recomputations.departure();
    if (!call || call->match == Match::kPending || call->step != state.last_call->step) continue;
    const bool is_on_one_group = !earliest.empty() && earliest.front()->group == call->group;
    if (is_on_one_group && earliest.front()->sequence == call->sequence) {
      earliest.push_back(call);
    } else if (earliest.empty() ||
               (is_on_one_group ? call->sequence < earliest.front()->sequence : call->time < earliest.front()->time)) {
      earliest = {call};
    }
  }
  // What all members do alike tells none of them apart.
  if (earliest.empty() || std::ssize(earliest) == earliest.front()->group->size()) return;
  const Call& call = *earliest.front();
  finding.consequences.insert(finding.consequences.begin(), std::move(finding.message));
  finding.message =
      fmt::format("on {}, the recomputation of a checkpointed region differed from its forward pass, in {}",
                  name_ranks(ranks_of(earliest)), name_operation(call));
  finding.culprits = ranks_of(earliest);
  finding.hint =
      "a checkpointed region must do the same when it runs again. Look for state that it changes, and for random "
      "numbers that PyTorch does not restore.";
  place_in_group(finding, call);
  LocationList locations(evidence);
  for (const CallPtr& departure : earliest) locations.add(*departure, ", recomputed");
  std::erase_if(finding.locations,
                [&](const Location& row) { return row.ranks == finding.culprits && row.time == call.time; });
  put_in_front(locations.finish(finding.culprits), finding);
}

}  // namespace oddrank
