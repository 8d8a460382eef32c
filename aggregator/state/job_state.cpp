#include "aggregator/state/job_state.h"

#include <algorithm>
#include <utility>

namespace oddrank {

void JobState::add(Rank rank, Event&& event) {
  std::visit([&](auto& body) { on(rank, event.time, std::move(body)); }, event.body);
}

GroupState& JobState::state(const Group& group) {
  Entry& entry = groups_[&group];
  if (!entry.state) {
    entry = {groups_seen_++, std::make_unique<GroupState>(group)};
    for (int index = 0; index < group.size(); ++index) {
      if (rank(group.member(index)).gaps != 0) entry.state->messages.lose_track_of(index);
    }
  }
  return *entry.state;
}

std::vector<const GroupState*> JobState::groups() const {
  std::map<std::uint64_t, const GroupState*> ordered;
  for (const auto& [group, entry] : groups_) ordered.emplace(entry.order, entry.state.get());
  std::vector<const GroupState*> states;
  states.reserve(ordered.size());
  for (const auto& [order, group] : ordered) states.push_back(group);
  return states;
}

const GroupState* JobState::find(const Group& group) const {
  const auto found = groups_.find(&group);
  return found != groups_.end() ? found->second.state.get() : nullptr;
}

void JobState::omit(const Omissions& omissions) {
  slow_weight_ = omissions.weight();
  if (omissions.calls.collectives + omissions.calls.messages == 0) return;
  if (!omitted_) omitted_.emplace();
  omitted_->collectives += omissions.calls.collectives;
  omitted_->messages += omissions.calls.messages;
}

void JobState::catch_up() {
  replay_.advance();
  for (auto& [group, entry] : groups_) entry.state->collectives.catch_up_delays();
}

std::vector<Delays> JobState::delays() const {
  std::vector<Delays> delays;
  delays.reserve(ranks_.size());
  for (const RankState& own : ranks_) delays.push_back(own.delays);
  for (const GroupState* group : groups()) {
    for (int index = 0; index < group->group.size(); ++index) {
      if (const Rank member = group->group.member(index); member != kUnknownRank)
        delays[static_cast<std::size_t>(member)].add(group->collectives.delays(index));
    }
  }
  return delays;
}

Statistics JobState::statistics() const {
  Statistics total = retired_;
  total.collectives += omitted_.value_or(Statistics{}).collectives;
  total.messages += omitted_.value_or(Statistics{}).messages;
  for (const auto& [group, entry] : groups_) {
    total.collectives += entry.state->collectives.matched();
    total.messages += entry.state->messages.matched();
  }
  return total;
}

void JobState::on(Rank rank, Nanoseconds time, event::Identity&& identity) {
  state(rank).has_log = true;
  state(rank).flags = identity.flags;
  if (state(rank).last_progress == 0) state(rank).last_progress = time;
}

void JobState::on(Rank rank, Nanoseconds /*time*/, event::Group&& group) {
  state(rank).uses_mpi |= library_of(group.api).must_be_finalized;
  const GroupId id = group.id;
  const Nanoseconds timeout = group.timeout * kSecond;
  state(rank).dictionary.absorb({catalog_, rank, size()}, std::move(group));
  if (timeout != 0) state(rank).timeouts[state(rank).dictionary.group(id)] = timeout;
}

void JobState::on(Rank rank, Nanoseconds /*time*/, event::Note&& note) {
  if (note.kind == NoteKind::kSetting) return state(rank).settings.push_back(catalog_.intern(std::move(note.text)));
  if (note.kind >= NoteKind::kRendezvous) return void(state(rank).start[note.kind] = std::move(note.text));
  notes_.emplace(std::move(note.text), note.kind);
}

void JobState::on(Rank rank, Nanoseconds time, event::Call&& recorded) {
  RankState& own = state(rank);
  const CallId id = recorded.id;
  const CallId parent = recorded.parent;
  const auto call = std::make_shared<TrackedCall>();
  call->thread = recorded.thread;
  if (!own.dictionary.resolve(std::move(recorded), time, *call)) return on(rank, time, event::Gap{1});
  if (call->op == Op::kMatchedReceive) return take_claimed_message(own, parent, *call);
  own.open_calls[id] = call;
  const bool is_poll = call->op == Op::kProbe && call->has(call_flags::kImmediate);
  if (is_poll) return;
  replay_.add_call(call);

  own.last_call = call;
  own.last_progress = time;
  if (own.first_call_time == 0 && !is_housekeeping(call->op)) own.first_call_time = time;
  has_device_calls_ |= call->has(call_flags::kOnDevice);
  has_steps_ |= call->step != 0 && call->step != kNoStep;
  if (call->library().is_framework) tensors_->parallelism.add(*call);
  if (call->op == Op::kFinalize) own.finalize = call;
  if (call->op == Op::kDeclareGroup) own.last_declaration = call;
  if (own.out_of_memory && !own.out_of_memory->next_call) own.out_of_memory->next_call = call;
  link_to_parent(own, id, parent, call);
  call->serves_another = call->parent || (omitted_ && parent != 0 && call->library().launches_kernels);

  ThreadActivity& thread = own.threads[call->thread];
  thread.is_waiting = false;
  if (call->library().is_framework) thread.last_collective = call;
  if (!call->serves_another && !is_housekeeping(call->op)) note_order(own, thread, call);
  if (call->has(call_flags::kBlocking | call_flags::kProvisional)) thread.enter(call, time);
  // An MPI error handler may exchange messages before the refusal of a collective is recorded.
  const bool is_within_provisional = thread.provisional && call->library().may_buffer && !is_collective(call->op) &&
                                     is_collective(thread.provisional->op) && !call->has(call_flags::kProvisional);
  if (thread.provisional && !is_within_provisional) submit(std::exchange(thread.provisional, nullptr));
  if (call->has(call_flags::kProvisional)) {
    thread.provisional = call;
  } else {
    submit(call);
  }
}

void JobState::note_order(RankState& own, ThreadActivity& thread, const CallPtr& call) {
  call->previous_site = std::exchange(thread.last_call.site, call->site);
  call->previous_time = std::exchange(thread.last_call.time, call->time);
  call_order_.add(call->previous_site, call->site, call->time);
  own.last_transfer = call->time;
  call->was_wildcard = call->peer == kAnyPeer;
  // Among calls that were left out there may have been later news.
  if (is_send(call->op) && call->library().may_buffer && !omitted_) {
    call->forerunner = own.last_news;
    call->news_before = own.news_before;
  }
  if (!is_collective(call->op)) return;
  ++thread.collectives;
  if (call->library().is_framework) own.recomputations.add(call, !omitted_ && own.gaps == 0);
}

// The probe has held the message's place in the order. Now its type and its line are known.
void JobState::take_claimed_message(RankState& own, CallId probe, const Call& receive) {
  const auto entry = own.open_calls.extract(probe);
  if (!entry) return;
  const CallPtr& claim = entry.mapped();
  claim->op = receive.op;
  claim->site = receive.site;
  claim->operands = receive.operands;
  finish(claim, {{.peer = kNoPeer}, ""});
}

void JobState::submit(const CallPtr& call) {
  if (is_leaving(call->op) || defer(call)) return;
  GroupState& group = state(*call->group);

  if ((call->sequence == 0 || omitted_) && group.users.insert(call->rank).second) ++state(call->rank).groups_in_use;
  if (!is_collective(call->op)) {
    group.messages.add(call);
    // Nothing on a device has a wildcard or can be cancelled, so it need not finish before it pairs up.
    if (call->has(call_flags::kOnDevice)) finish(call, {{.peer = kNoPeer}, ""});
    return;
  }
  if (call->has(call_flags::kOnDevice)) state(call->rank).queue.mark_order(*call);
  group.collectives.add(call, rank(call->rank).gaps, omitted_.has_value(), slow_weight_);
  if (!group.collectives.has_backlog()) return;
  // Members that are merely behind will be read soon; those without a log would hold the rest for ever.
  const std::uint64_t oldest = group.collectives.oldest_pending();
  for (int index = 0; index < group.group.size(); ++index) {
    if (!group.collectives.has_reached(index, oldest) && rank(group.group.member(index)).is_fully_recorded()) return;
  }
  group.collectives.shed_backlog();
}

void JobState::accept_calls_before(Nanoseconds time) {
  const bool is_final = time == ~Nanoseconds{0};
  for (RankState& own : ranks_) {
    for (auto& [id, thread] : own.threads) {
      if (thread.provisional && thread.provisional->time < time) submit(std::exchange(thread.provisional, nullptr));
    }
    if (is_final) own.nan_tracker.flush();
  }
  while (is_final && !memberships_.deferred.empty()) release_deferred(*memberships_.deferred.begin()->first);
  excuse_harmless_aborts();
}

void JobState::on(Rank rank, Nanoseconds time, event::Done&& done) {
  RankState& own = state(rank);
  own.last_progress = time;
  own.queue.update(done.id, done.outcome, time);
  if (done.outcome == Outcome::kDetached) note_unserved(own, done.id);
  const auto found = own.open_calls.find(done.id);
  if (found == own.open_calls.end()) return;
  const CallPtr call = found->second;
  const bool has_failed = done.outcome == Outcome::kFailed;
  const bool is_on_device = call->has(call_flags::kOnDevice);
  call->has_failed = has_failed;
  // For the host, an NCCL call ends with its launch.
  if (is_on_device && call->library().launches_kernels && !has_failed && done.outcome != Outcome::kRejected) return;

  if (done.outcome == Outcome::kCompleted && own.failed_wait && call->time > own.failed_wait->time)
    own.failed_wait.reset();

  if (const auto entry = own.threads.find(call->thread); entry != own.threads.end()) {
    ThreadActivity& thread = entry->second;
    if (thread.enclosing == call) {
      thread.enclosing = nullptr;
      thread.enter(call, call->time);
    }
    if (thread.inside == call.get()) own.end_wait(thread, has_failed, time);
    if (thread.provisional == call) {
      thread.provisional = nullptr;
      if (done.outcome != Outcome::kRejected) submit(call);
    }
  }
  if (done.peer >= 0 && done.peer < call->group->size() && is_receive(call->op)) {
    call->peer = done.peer;
    if (done.tag != kAnyTag) call->tag = done.tag;
  }
  if (call->library().may_buffer && !is_send(call->op) && done.outcome == Outcome::kCompleted) {
    call->completed = time;
    own.news_before = own.last_news ? own.last_news->completed : 0;
    own.last_news = call;
  }
  const bool is_only_accepted = done.outcome == Outcome::kEnqueued && call->has(call_flags::kProvisional);
  if (done.outcome == Outcome::kRejected && call->library().may_buffer) replay_.give_up();
  if (!is_only_accepted) replay_.add_completion(call, has_failed);

  if (done.outcome == Outcome::kEnqueued && !is_on_device) return;
  // A failed call stays: the thread may not have begun to wait for it yet.
  if (!has_failed || call->has(call_flags::kBlocking)) own.open_calls.erase(found);
  if (!has_failed && done.outcome != Outcome::kRejected) finish(call, done);
}

void JobState::finish(const CallPtr& call, const event::Done& done) {
  if (std::exchange(call->is_finished, true) || is_collective(call->op)) return;
  state(*call->group).messages.finish(call, done.outcome != Outcome::kCancelled);
}

void JobState::on(Rank rank, Nanoseconds time, event::Wait&& wait) {
  RankState& own = state(rank);
  ThreadActivity& thread = own.begin_wait(wait.thread, wait.mode, wait.site, time);
  for (const CallId id : wait.ids) {
    const auto found = own.open_calls.find(id);
    thread.wait.has_unknown_calls |= found == own.open_calls.end();
    if (found == own.open_calls.end()) continue;
    thread.wait.calls.push_back(found->second);
    if (found->second->op == Op::kProbe) own.open_calls.erase(found);
  }
  if (wait.mode == WaitMode::kUnspecified) {
    for (const auto& [id, call] : own.open_calls) thread.wait.calls.push_back(call);
    std::ranges::sort(thread.wait.calls, {}, &Call::time);
    thread.is_waiting = !thread.wait.calls.empty();
  }
  if (wait.mode == WaitMode::kAll) replay_.add_wait(thread.wait.calls);
}

void JobState::on(Rank rank, Nanoseconds time, event::Resume resume) {
  RankState& own = state(rank);
  own.last_progress = time;
  ThreadActivity& thread = own.threads[resume.thread];
  if (thread.is_waiting && resume.failed == 0) {
    for (const std::uint64_t launch : thread.wait.launches) own.queue.finish(launch);
  }
  own.end_wait(thread, resume.failed == event::Resume::kFailed, time);
}

void JobState::on(Rank rank, Nanoseconds time, event::LeaveGroup leave) {
  RankState& own = state(rank);
  own.last_progress = time;
  const Group* definition = own.dictionary.group(leave.group);
  if (definition == nullptr || !definition->contains(rank)) return;
  GroupState& group = state(*definition);
  // MPI's programs may make and free communicators without end.
  const bool is_forgotten = definition->api == Api::kMpi;
  if (is_forgotten) own.dictionary.forget(leave.group);
  // A process with several places has left once it has left them all.
  const int places = definition->repeats_ranks() ? static_cast<int>(std::ranges::count(definition->members, rank)) : 1;
  if (++group.places_left[rank] < places) return;
  group.departures.emplace(rank, Arrival{rank, time, own.dictionary.site(leave.site)});
  own.groups_in_use -= static_cast<int>(group.users.erase(rank));
  const bool have_all_left = definition->is_complete() && group.departures.size() == definition->index_of.size();
  if (have_all_left && group.collectives.is_idle() && group.messages.is_idle()) {
    group.collectives.catch_up_delays();
    retired_.collectives += group.collectives.matched();
    retired_.messages += group.messages.matched();
    for (int index = 0; index < definition->size(); ++index)
      state(definition->member(index)).delays.add(group.collectives.delays(index));
    groups_.erase(definition);
    if (is_forgotten) catalog_.forget(*definition);
  }
}

void JobState::on(Rank rank, Nanoseconds time, event::Compilation&& compilation) {
  if (compilation.stage == CompilationStage::kGuard) return;
  RankState& own = state(rank);
  CompiledFunction& function = own.compiled[compilation.function];
  function.ended = compilation.stage == CompilationStage::kEnd ? time : 0;
  if (compilation.stage == CompilationStage::kEnd) return;
  function.recompilations += compilation.stage == CompilationStage::kRecompile ? 1 : 0;
  function.failed_guard = std::move(compilation.detail);
  function.site = own.dictionary.site(compilation.site);
  function.step = compilation.step;
  function.began = time;
}

void JobState::on(Rank rank, Nanoseconds /*time*/, event::Gap gap) {
  RankState& own = state(rank);
  replay_.give_up();
  ++own.gaps;
  own.lost_records += gap.records;
  own.open_calls.clear();
  own.threads.clear();
  own.failed_wait.reset();
  own.queue.forget();
  for (auto& [group, entry] : groups_) {
    if (!group->contains(rank)) continue;
    const int end = group->repeats_ranks() ? group->size() : group->index_of.at(rank) + 1;
    for (int index = group->index_of.at(rank); index < end; ++index) {
      if (group->member(index) == rank) entry.state->messages.lose_track_of(index);
    }
  }
}

}  // namespace oddrank
