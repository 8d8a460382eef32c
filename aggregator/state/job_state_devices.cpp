// The part of JobState that takes in NCCL's communicators and launches, kernels and device memory.
#include <algorithm>
#include <set>
#include <utility>

#include "aggregator/state/job_state.h"

namespace oddrank {

void JobState::on(Rank rank, Nanoseconds /*time*/, event::Membership&& membership) {
  const auto index = static_cast<int>(membership.index);
  if ((membership.flags & membership_flags::kDefinesWorld) != 0 && index != rank && index < size()) {
    state(index).is_part_of_another = true;
  }
  const Group* alias = membership.alias != 0 ? catalog_.communicator(membership.alias) : nullptr;
  const Group* group = catalog_.add_member(membership, rank);
  if (group == nullptr) {
    // The rank gets a communicator to itself, so that its calls can still be shown.
    const Group* contested = catalog_.communicator(membership.key);
    membership.key = mix(membership.key, memberships_.members.size());
    membership.alias = 0;
    group = catalog_.add_member(membership, rank);
    if (group == nullptr) return;
    memberships_.conflicts.push_back({group, contested});
  }
  state(rank).dictionary.define(membership.id, *group, index);
  state(rank).queue.place(*group, index, membership.device);
  if (!state(rank).device && membership.device != kUnknownDevice)
    state(rank).device = {membership.device, membership.device_identity};
  memberships_.members[group].push_back({rank, std::move(membership), nullptr});
  if (alias != nullptr && alias != group && alias->size() == group->size()) merge_communicator(*alias, *group);
  if (group->is_complete()) release_deferred(*group);
}

void JobState::merge_communicator(const Group& alias, const Group& group) {
  for (Member& member : memberships_.members[&alias]) {
    state(member.rank).dictionary.define(member.membership.id, group, static_cast<int>(member.membership.index));
    state(member.rank).queue.place(group, static_cast<int>(member.membership.index), member.membership.device);
    memberships_.members[&group].push_back(std::move(member));
  }
  memberships_.members.erase(&alias);
  // The newcomers' calls so far: those that NCCL has yet to accept, and those that have been held back.
  for (const Member& member : memberships_.members[&group]) {
    if (member.joining) member.joining->group = &group;
  }
  auto deferred = memberships_.deferred.extract(&alias);
  for (const CallPtr& call : deferred ? deferred.mapped() : Calls{}) {
    call->group = &group;
    memberships_.deferred[&group].push_back(call);
  }
}

bool JobState::defer(const CallPtr& call) {
  constexpr std::size_t kMaxDeferred = 1U << 16;
  if (call->op == Op::kGrowGroup && !call->group->is_complete() && !groups_.contains(call->group))
    memberships_.deferred[call->group];
  const auto waiting = memberships_.deferred.find(call->group);
  if (waiting == memberships_.deferred.end()) return false;
  waiting->second.push_back(call);
  if (waiting->second.size() > kMaxDeferred) release_deferred(*call->group);
  return true;
}

void JobState::release_deferred(const Group& group) {
  const auto deferred = memberships_.deferred.extract(&group);
  if (!deferred) return;
  state(group);
  for (const CallPtr& call : deferred.mapped()) submit(call);
}

// A communicator may reach beyond the job, so a place is filled in only where ranks plainly use their world numbers.
Rank JobState::presumed_member(const Group& group, int index) const {
  if (group.member(index) != kUnknownRank || group.size() != size()) return group.member(index);
  const auto is_in_world_order = [](const Member& member) {
    return member.rank == static_cast<Rank>(member.membership.index) && member.joining &&
           member.joining->has(call_flags::kProvisional);
  };
  if (!std::ranges::all_of(memberships_.members.at(&group), is_in_world_order)) return kUnknownRank;
  std::set<Rank> joined_ranks;
  for (const auto& [other, members] : memberships_.members) {
    if (other->is_complete() || other->size() != size() || !std::ranges::all_of(members, is_in_world_order)) continue;
    for (const Member& member : members) joined_ranks.insert(member.rank);
    if (joined_ranks.size() >= 2) return index;
  }
  return kUnknownRank;
}

void JobState::link_to_parent(RankState& own, CallId id, CallId parent, const CallPtr& call) {
  constexpr std::size_t kMaxRecentCalls = 4096;
  ThreadActivity& thread = own.threads[call->thread];
  if (!call->library().launches_kernels) {
    thread.enclosing = nullptr;
    if (call->has(call_flags::kOnDevice)) own.recent_device_calls[id] = call;
    if (own.recent_device_calls.size() > kMaxRecentCalls)
      own.recent_device_calls.erase(own.recent_device_calls.begin());
    return;
  }
  if (thread.inside != nullptr && thread.inside->library().is_framework) thread.enclosing = thread.wait.calls.front();
  const auto named = own.recent_device_calls.find(parent);
  call->parent = named != own.recent_device_calls.end() ? named->second : thread.enclosing;
  // Some backends keep coalesced calls to themselves, and hand them to NCCL afterwards.
  const auto kept = std::ranges::find(thread.unserved, call->op, &Call::op);
  if (!call->parent && kept != thread.unserved.end()) {
    call->parent = *kept;
    thread.unserved.erase(kept);
    --unwatched_calls_;
  }
  if (call->parent && call->has(call_flags::kOnDevice)) call->parent->is_served = true;
  if (call->has(call_flags::kOnDevice)) own.queue.expect(id, call);
  if (!is_joining(call->op)) return;
  // A rank that joins a new communicator has recovered from aborting an earlier communicator.
  own.abandonment.reset();
  for (Member& member : memberships_.members[call->group]) {
    if (static_cast<int>(member.membership.index) == call->index) member.joining = call;
  }
}

void JobState::note_unserved(RankState& own, CallId id) {
  constexpr std::size_t kMaxUnserved = 4096;
  const auto call = own.recent_device_calls.find(id);
  if (call == own.recent_device_calls.end()) return;
  // NCCL launches nothing for an empty collective.
  const auto& operands = call->second->operands;
  if (!operands.empty() && std::ranges::all_of(operands, [](const Operand& one) { return one.count == 0; })) return;
  ++unwatched_calls_;
  std::deque<CallPtr>& unserved = own.threads[call->second->thread].unserved;
  if (unserved.size() == kMaxUnserved) unserved.pop_front();
  unserved.push_back(call->second);
}

void JobState::on(Rank rank, Nanoseconds time, event::Launch&& launch) {
  RankState& own = state(rank);
  own.last_progress = time;
  for (CallId offset = 0; offset < launch.calls; ++offset) own.open_calls.erase(launch.first + offset);
  for (const CallPtr& call : own.queue.launch(launch)) {
    if (launch.watch == Watch::kNone && call->group->size() > 1 && !call->has(call_flags::kReplayed))
      ++unwatched_calls_;
    if (own.failed_wait && call->time > own.failed_wait->time && call->group->size() > 1) own.failed_wait.reset();
    ThreadActivity& thread = own.threads[call->thread];
    thread.unserved.clear();
    if (thread.inside == call.get()) own.end_wait(thread, false, time);
    if (thread.provisional == call) submit(std::exchange(thread.provisional, nullptr));
    call->is_finished = true;
  }
}

void JobState::on(Rank rank, Nanoseconds time, event::Synchronize&& wait) {
  RankState& own = state(rank);
  ThreadActivity& thread = own.begin_wait(wait.thread, wait.mode, wait.site, time);
  for (const CallId id : wait.ids) {
    if (const std::uint64_t launch = own.queue.number_of(id); launch != 0) thread.wait.launches.push_back(launch);
  }
  // With no launch left to wait for, the thread waits for other kernels, and the rank counts as at work.
  thread.is_waiting = !thread.wait.launches.empty();
}

// Giving up on calls that peers have not made is a timeout of the program's own.
void JobState::on(Rank rank, Nanoseconds time, event::Abandon abandon) {
  RankState& own = state(rank);
  own.last_progress = time;
  const Group* group = own.dictionary.group(abandon.group);
  if (group == nullptr) return;
  const CallPtr oldest = own.queue.oldest_watched_call();
  Calls calls = own.queue.abandon(*group);
  for (const CallPtr& call : calls) (call->parent ? call->parent : call)->is_abandoned = true;
  if (oldest && !own.abandonment) own.abandonment = {oldest, time};
  if (calls.empty() || own.failed_wait) return;
  const Call& first = *calls.front();
  own.failed_wait = {{std::move(calls), false, WaitMode::kAll, first.site, first.time}, time, true};
}

// Whether peers had made their calls in time is known only once their logs have been read.
void JobState::excuse_harmless_aborts() {
  for (RankState& own : ranks_) {
    const auto was_answered = [&](const CallPtr& call) {
      return call->match == Match::kMatched && call->last_partner.time <= own.failed_wait->time;
    };
    if (own.failed_wait && own.failed_wait->is_by_choice &&
        std::ranges::all_of(own.failed_wait->wait.calls, was_answered)) {
      own.failed_wait.reset();
    }
  }
}

void JobState::on(Rank rank, Nanoseconds time, event::OutOfMemory request) {
  RankState& own = state(rank);
  if (request.requested == 0) return own.out_of_memory.reset();
  own.out_of_memory = {request, time, own.dictionary.site(request.site), nullptr};
}

void JobState::on(Rank rank, Nanoseconds /*time*/, event::DeviceWork work) { state(rank).usage.add(work); }

void JobState::on(Rank rank, Nanoseconds /*time*/, event::Execution execution) {
  state(rank).usage.add(execution, state(rank).dictionary);
}

void JobState::add_repeated(Rank rank, const Event& event, std::uint64_t count) {
  RankState& own = state(rank);
  if (const auto* work = std::get_if<event::DeviceWork>(&event.body)) own.usage.add(*work, count);
  if (const auto* execution = std::get_if<event::Execution>(&event.body))
    own.usage.add(*execution, own.dictionary, count);
}

void JobState::on(Rank rank, Nanoseconds time, event::Allocation allocation) {
  state(rank).usage.add(allocation, time);
}

void JobState::on(Rank rank, Nanoseconds time, event::MemoryUse&& use) {
  state(rank).usage.add(use, time, state(rank).dictionary);
}

void JobState::on(Rank rank, Nanoseconds /*time*/, event::ActivityGap gap) {
  state(rank).lost_activity += gap.records;
  state(rank).nan_tracker.forget();
}

}  // namespace oddrank
