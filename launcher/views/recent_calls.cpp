#include "launcher/views/recent_calls.h"

#include "launcher/views/call_tracker.h"
#include "launcher/views/read_budget.h"
#include "report/formats.h"
#include "tracer/reader/notation.h"

namespace oddrank {

const CallSpan* CallWindow::find(std::uint64_t sequence) const {
  const auto found = std::ranges::lower_bound(calls, sequence, {}, &Call::sequence);
  return found != calls.end() && (*found)->sequence == sequence ? found->get() : nullptr;
}

RecentCalls::RecentCalls(const PageSubject& subject, ShardingCollector& shardings) : subject_(subject) {
  // The analysis of a large job takes long anyway.
  constexpr std::uint64_t kRecords = 400'000;
  constexpr std::uint64_t kRecordsPerRank = 200;
  constexpr std::uint64_t kLeastShare = 4096;
  ReadBudget budget(kRecords + kRecordsPerRank * subject.ranks.size(),
                    std::max(kRecords / (2 * subject.ranks.size() + 1), kLeastShare));
  std::set<std::string> library_roots;
  for (const Rank rank : subject.ranks) {
    LogReader reader = subject.attempt.logs.at(rank).reader;
    CallTracker tracker(catalog_, rank, subject.attempt.state.size());
    bool has_gap = false;
    const bool is_read = budget.read(reader, format::Lane::kCommunication, [&](Event&& event) {
      has_gap |= std::holds_alternative<event::Gap>(event.body);
      if (const auto* layout = std::get_if<event::Layout>(&event.body))
        shardings.add(rank, event.time, *layout, tracker.dictionary());
      CallSpanPtr call = tracker.add(std::move(event));
      if (call && is_collective(call->op) && !call->parent) keep(std::move(call));
    });
    if (!is_read) {
      unread_.push_back(rank);
      continue;
    }
    tracker.finish();
    ranks_[rank] = {tracker.obstacle(), has_gap, !reader.damage().empty() || reader.header().stop_errno != 0};
    library_roots.insert(tracker.library_roots().begin(), tracker.library_roots().end());
  }
  sources_.emplace(symbolizer_, std::vector(library_roots.begin(), library_roots.end()));
}

void RecentCalls::keep(CallSpanPtr call) {
  constexpr std::size_t kLongestBacklog = 1024;
  constexpr std::uint64_t kImpossibleSequence = std::uint64_t{1} << 62;
  if (call->sequence >= kImpossibleSequence) return;
  CallWindow& window = groups_[call->group][call->index];
  std::deque<CallSpanPtr>& calls = window.calls;
  window.next = call->sequence + 1;
  // A call that the library refused gives its number to the next.
  while (!calls.empty() && calls.back()->sequence >= call->sequence) calls.pop_back();
  if (!calls.empty() && is_of_finding(*call->group) && call_number(*calls.front()) <= *subject_.finding->call_number &&
      call_number(*call) > *subject_.finding->call_number + kColumnsAfterFocus)
    return;
  const auto is_over = [](const CallSpanPtr& span) { return span->ending != Ending::kOpen; };
  while (calls.size() >= kGridColumns &&
         (is_over(calls[kGridColumns - kColumnsAfterFocus - 1]) || calls.size() > kLongestBacklog))
    calls.pop_front();
  calls.push_back(std::move(call));
}

const RecentCalls::OfRank* RecentCalls::of(Rank rank) const {
  const auto found = ranks_.find(rank);
  return found != ranks_.end() ? &found->second : nullptr;
}

// Several groups may have one name, such as "tp".
bool RecentCalls::is_of_finding(const Group& group) const {
  const Finding* finding = subject_.finding;
  if (finding == nullptr || !finding->call_number || finding->locations.empty()) return false;
  const auto [known, is_new] = groups_of_finding_.try_emplace(&group);
  if (is_new) {
    known->second = finding->group == name_group(group) &&
                    (!group.is_complete() || std::ranges::any_of(finding->locations.front().ranks,
                                                                 [&](Rank rank) { return group.contains(rank); }));
  }
  return known->second;
}

bool RecentCalls::has_not_reached(const Group& group, int index, std::uint64_t sequence) const {
  const OfRank* rank = of(group.member(index));
  if (rank == nullptr || rank->is_damaged || !groups_.contains(&group)) return false;
  const Members& members = groups_.at(&group);
  const auto window = members.find(index);
  return window != members.end() ? window->second.next <= sequence : !rank->has_gap;
}

const std::string& RecentCalls::place_of(const Call& call) const {
  const auto [place, is_new] = places_.try_emplace(call.site);
  if (is_new && sources_) {
    const std::vector<Frame>& frames = sources_->frames(*call.site);
    if (const auto focus = sources_->focus_of(frames)) place->second = describe_place(subject_.report, frames[*focus]);
  }
  return place->second;
}

std::uint64_t signature_of(const Call& call) {
  std::uint64_t signature = mix(mix(static_cast<std::uint64_t>(call.op), static_cast<std::uint64_t>(call.reduction)),
                                static_cast<std::uint32_t>(call.peer));
  if (call.service != Service::kNone && call.module != nullptr) signature = mix(signature, *call.module);
  // A root has operands that the others lack, and lists of counts differ by design.
  const Role shared =
      traits(call.op).flow == Flow::kFromRoot || call.op == Op::kReduceScatter ? Role::kReceive : Role::kSend;
  const bool is_uneven = call.op == Op::kGatherV || call.op == Op::kScatterV || call.op == Op::kAllGatherV;
  for (const Operand& operand : call.operands) {
    if (operand.role != Role::kData && (operand.role != shared || is_uneven)) continue;
    signature = mix(mix(signature, operand.type->name), static_cast<std::uint64_t>(operand.count));
  }
  return signature;
}

}  // namespace oddrank
