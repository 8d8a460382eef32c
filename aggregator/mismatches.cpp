#include "aggregator/mismatches.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"

namespace oddrank {
namespace {

constexpr std::size_t kMaxMismatchFindings = 10;

std::vector<Mismatch> mismatches_in_order(const Evidence& evidence) {
  std::vector<Mismatch> all;
  for (const GroupState* group : evidence.job.groups()) {
    if (evidence.graph.is_unpairable(*group)) continue;
    std::ranges::move(group->collectives.mismatches(), std::back_inserter(all));
    std::ranges::copy(evidence.graph.open_messages(*group).mismatches, std::back_inserter(all));
  }
  std::ranges::stable_sort(all, {}, &Mismatch::time);
  // A c10d call and the NCCL calls beneath it are one fault.
  std::vector<Mismatch> outer;
  Severity worst_in_c10d = Severity::kNote;
  for (Mismatch& mismatch : all) {
    const Severity severity = mismatch.difference.severity;
    if (mismatch.odd_call().library().is_framework) worst_in_c10d = std::min(worst_in_c10d, severity);
    if (!mismatch.difference.sides.front().front()->parent || severity < worst_in_c10d)
      outer.push_back(std::move(mismatch));
  }
  return outer;
}

// Calls that a rank makes after it has failed, or has lost a peer, are its attempts to tidy up.
bool follows_failure(const Evidence& evidence, const Mismatch& mismatch) {
  return std::ranges::any_of(mismatch.difference.sides, [&](const Calls& side) {
    const Call& call = *side.front();
    const RankOutcome& outcome = evidence.outcome(call.rank);
    const auto& failed_wait = evidence.job.rank(call.rank).failed_wait;
    return (outcome.status == RankStatus::kFailed && outcome.time < call.time) ||
           (failed_wait && failed_wait->time < call.time);
  });
}

// NCCL plans the calls of a group together. Ranks that group them differently may finish, or may never do.
void harden_if_hung(const Evidence& evidence, Difference& difference) {
  const auto hangs = [&](const CallPtr& call) {
    return call->tag != 0 && call->progress == Progress::kStarted && evidence.graph.waited(call->rank) >= kSettlingTime;
  };
  const auto is_hung = [&](const Calls& side) { return std::ranges::any_of(side, hangs); };
  if (difference.aspect != Aspect::kGrouping || std::ranges::none_of(difference.sides, is_hung)) return;
  // A member that has not got as far is reason enough for the wait.
  const Call& call = *difference.sides.front().front();
  for (const Rank member : call.group->members) {
    if (evidence.graph.waited(member) < kSettlingTime) return;
  }
  difference.severity = Severity::kError;
  difference.prevents_completion = true;
}

}  // namespace

MismatchFindings explain_mismatches(const Evidence& evidence) {
  MismatchFindings result;
  std::vector<Mismatch> reported;
  std::vector<std::size_t> other_groups;
  for (Mismatch& mismatch : mismatches_in_order(evidence)) {
    if (follows_failure(evidence, mismatch)) continue;
    const auto earlier = std::ranges::find_if(reported, [&](const Mismatch& first) {
      return !first.is_in_step() || first.is_repeated_by(mismatch.difference) ||
             first.difference.aspect == Aspect::kPurpose;
    });
    if (earlier != reported.end()) {
      other_groups[static_cast<std::size_t>(earlier - reported.begin())] +=
          earlier->is_repeated_by(mismatch.difference) ? 1 : 0;
      continue;
    }
    harden_if_hung(evidence, mismatch.difference);
    std::optional<Finding> finding = explain_mismatch(evidence, mismatch);
    if (!finding || (reported.size() >= kMaxMismatchFindings && result.first_error)) continue;
    if (finding->severity == Severity::kError) {
      result.first_error = result.first_error.value_or(mismatch.time());
      result.explains_hang |= !mismatch.is_in_step() || mismatch.difference.prevents_completion ||
                              mismatch.difference.aspect == Aspect::kPurpose;
    }
    result.findings.push_back(std::move(*finding));
    reported.push_back(std::move(mismatch));
    other_groups.push_back(0);
  }
  for (std::size_t index = 0; index < other_groups.size(); ++index) {
    if (other_groups[index] == 0) continue;
    result.findings[index].details.push_back(fmt::format("The same happened in {} other group{}.", other_groups[index],
                                                         other_groups[index] == 1 ? "" : "s"));
  }
  if (std::optional<TimedFinding> membership = find_membership_fault(evidence)) {
    if (membership->finding.severity == Severity::kError) {
      result.first_error = std::min(result.first_error.value_or(membership->time), membership->time);
      result.explains_hang = true;
    }
    result.findings.insert(result.findings.begin(), std::move(membership->finding));
  }
  return result;
}

}  // namespace oddrank
