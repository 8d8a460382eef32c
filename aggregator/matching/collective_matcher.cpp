#include "aggregator/matching/collective_matcher.h"

#include <algorithm>
#include <utility>

namespace oddrank {
namespace {

constexpr std::size_t kRememberedCalls = 256;
constexpr std::size_t kFollowedCalls = 8;

// Calls are sorted so that no finding depends on which log was read first.
void sort_by_member(Calls& calls) {
  if (!std::ranges::is_sorted(calls, {}, &Call::index)) std::ranges::sort(calls, {}, &Call::index);
}

}  // namespace

void CollectiveMatcher::add(const CallPtr& call, std::uint32_t gaps, bool may_skip, double weight) {
  Member& member = members_[static_cast<std::size_t>(call->index)];
  const std::uint64_t sequence = call->sequence;
  // A second try at creating the group, or a member that the others have stopped waiting for.
  const bool is_late = sequence < member.next || sequence < resolved_;
  has_lost_calls_ |= sequence > member.next && (!may_skip || gaps != 0);
  has_uncompared_calls_ |= sequence >= member.next && sequence < shed_;
  weight_ = weight;
  member.next = std::max(member.next, sequence + 1);
  member.gaps = gaps;
  if (is_late) {
    call->match = Match::kMatched;
    meet({&call, 1});
    return;
  }
  Calls& calls = pending_[sequence];
  if (calls.empty()) calls.reserve(std::min<std::size_t>(members_.size(), 16));
  is_sorted_ &= calls.empty() || calls.back()->index < call->index;
  calls.push_back(call);
  if (calls.size() < members_.size()) return;
  while (resolved_ <= sequence) resolve_oldest();
}

const std::map<std::uint64_t, Calls>& CollectiveMatcher::pending() const {
  if (!std::exchange(is_sorted_, true)) {
    for (auto& [sequence, calls] : pending_) sort_by_member(calls);
  }
  return pending_;
}

void CollectiveMatcher::shed_backlog() {
  while (has_backlog()) resolve_oldest();
  shed_ = resolved_;
}

void CollectiveMatcher::resolve_oldest() {
  auto oldest = pending_.extract(pending_.begin());
  Calls& calls = oldest.mapped();
  sort_by_member(calls);
  resolved_ = oldest.key() + 1;
  const bool is_broken = examine(calls, mismatches_, crossings_);
  if (is_broken && first_broken_.empty()) first_broken_ = calls;
  // In MPI, calls that pair up come from different lines by design.
  if (calls.size() > 1 && calls.front()->library().is_framework && !is_housekeeping(calls.front()->op))
    trail_.add(calls, !std::ranges::all_of(mismatches_.entries(), &Mismatch::is_in_step));
  const TrackedCall& last = *std::ranges::max(calls, {}, &Call::time);
  for (const CallPtr& call : calls) {
    call->match = is_broken ? Match::kBroken : Match::kMatched;
    call->last_partner = {last.rank, last.time, last.site};
  }
  if (history_.size() == kRememberedCalls) history_.pop_front();
  history_.push_back(Footprint::of(last));
  matched_ += is_housekeeping(last.op) || last.serves_another ? 0 : 1;
  if (!inversion_ && last.launched_after) inversion_ = find_inversion(calls);
  delays_.add(calls, weight_);
  meet(calls);
}

bool CollectiveMatcher::examine(const Calls& calls, MismatchList& mismatches, Crossings& crossings) const {
  for (Mismatch& earlier : mismatches.entries()) {
    if (earlier.after.size() < kFollowedCalls) earlier.after.push_back(calls);
  }
  std::optional<Difference> difference = compare_collectives(calls);
  crossings.add(calls, !difference);
  const auto is_error = [](const Mismatch& entry) { return entry.difference.severity == Severity::kError; };
  // Rings wrap at different calls. Digests roll on, so a later call that all members still have tells the majority.
  const bool awaits_fuller_call = calls.size() < members_.size() && calls.front()->sequence < resolved_;
  if (!difference && has_lost_calls_ && !awaits_fuller_call && std::ranges::none_of(mismatches.entries(), is_error)) {
    difference = compare_digests(calls);
  }
  if (!difference) return false;
  const bool is_broken = difference->prevents_completion;
  if (Mismatch* added = mismatches.add(std::move(*difference))) added->before.assign(history_.begin(), history_.end());
  return is_broken;
}

std::pair<MismatchList, Crossings> CollectiveMatcher::examine_pending() const {
  std::pair all(mismatches_, crossings_);
  for (const auto& [sequence, calls] : pending()) examine(calls, all.first, all.second);
  return all;
}

}  // namespace oddrank
