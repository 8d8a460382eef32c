#include "tracer/recorder/process_recorder.h"

#include <unistd.h>

#include <pthread.h>
#include <algorithm>
#include <mutex>
#include <span>
#include <utility>

#include "tracer/base/process_info.h"
#include "tracer/base/system_calls.h"
#include "tracer/recorder/fatal_signals.h"
#include "tracer/recorder/log_folder.h"
#include "tracer/recorder/memory_ledger.h"
#include "tracer/recorder/process_hooks.h"
#include "tracer/recorder/thread_state.h"

namespace oddrank {

constinit ProcessRecorder the_recorder;

namespace {

constexpr format::Lane kCalls = format::Lane::kCommunication;

// A forked child goes on using the table, so its lock is held across a fork.
NameTable& name_table() {
  static NameTable* const table = [] {
    const auto unlock = [] { name_table().lock.unlock(); };
    pthread_atfork([] { name_table().lock.lock(); }, unlock, unlock);
    return new NameTable;
  }();
  return *table;
}

std::vector<pid_t> find_ancestors() {
  std::vector<pid_t> ancestors;
  for (pid_t pid = getppid(); pid > 1;) {
    ancestors.push_back(pid);
    const auto process = read_process_info(pid);
    pid = process ? process->parent : 0;
  }
  return ancestors;
}

}  // namespace

// Never destroyed: other threads may be recording while the process exits.
struct ProcessRecorder::Rank {
  Rank(std::unique_ptr<LogWriter> writer, const RankIdentity& initial)
      : log(std::move(writer)), job(initial.job), identity{initial.rank, initial.world_size, job, initial.flags} {}

  [[nodiscard]] GroupNumbering* numbering(GroupId group) const {
    GroupEntry* entry = groups.find(group);
    return entry != nullptr ? &entry->numbering : nullptr;
  }

  GroupId add_group() {
    const auto held = log->hold(kCalls);
    return groups.add();
  }

  // Each chunk that has calls on a passing group defines it. A group that turns out to be in steady use is defined for
  // good, so that digests can stand in for its calls.
  [[gnu::noinline]] void keep_defined(GroupEntry& entry) {
    constexpr std::uint32_t kSteadyUse = 1024;
    PassingDefinition& group = *entry.passing;
    if (group.chunk != log->chunk_serial(kCalls)) log->append(kCalls, group.body, group.tail);
    group.chunk = log->chunk_serial(kCalls);
    if (++group.calls != kSteadyUse || !definitions.has_room_for_detail()) return;
    definitions.group(group);
    entry.passing.reset();
  }

  std::unique_ptr<LogWriter> log;
  CallId last_call = 0;  // guarded by the communication lane's lock
  GroupTable groups;     // guarded by the same lock
  Definitions definitions{*log};
  LifeLog life{*log};
  std::string job;
  RankIdentity identity;
  // Ids go on counting in a process's next log, so that one from an earlier world is never taken for a new one.
  GroupId earlier_groups = 0;
  std::size_t earlier_logs = 0;
  bool has_mpi_peers = false;
  bool may_move = false;
  pid_t pid = getpid();
  std::vector<pid_t> ancestors = find_ancestors();
};

bool ProcessRecorder::join(const RankIdentity& identity) {
  if (identity.rank < 0 || identity.rank >= identity.world_size) return false;
  if (static_cast<std::uint32_t>(identity.world_size) > kMaxWorldSize) {
    explain_gap("jobs of more than " + std::to_string(kMaxWorldSize) + " ranks are not recorded");
    return false;
  }
  const std::lock_guard guard(join_lock_);
  Rank* rank = current();
  const bool is_mpi = identity.job.starts_with("mpi ");
  const std::uint32_t lost_flags = rank != nullptr ? rank->identity.flags & ~identity.flags : 0;
  const bool gives_way =
      (lost_flags & identity_flags::kAlone) != 0 || (!is_mpi && (lost_flags & identity_flags::kSingleton) != 0);
  const bool moves = rank != nullptr && std::exchange(rank->may_move, false);
  if (rank == nullptr || gives_way || moves || rank->identity.rank != identity.rank ||
      rank->identity.world_size != identity.world_size) {
    // Each log keeps a mapping and a thread.
    constexpr std::size_t kMostLogs = 256;
    const bool has_joined = rank != nullptr && (rank->identity.flags & identity_flags::kJoined) != 0;
    if (has_joined && (!(gives_way || moves) || rank->earlier_logs >= kMostLogs)) return false;
    record_ending(LifeStage::kLeftWorld, 0);
    RankIdentity initial = identity;
    if (stack_source_.load() != nullptr) initial.flags |= identity_flags::kSamplesItself;
    const Rank* earlier = std::exchange(rank, open_log(initial));
    if (rank != nullptr && earlier != nullptr) {
      const auto held = earlier->log->hold(kCalls);
      rank->earlier_logs = earlier->earlier_logs + 1;
      rank->earlier_groups = earlier->groups.count();
      rank->groups.count_on_from(rank->earlier_groups);
      rank->last_call = earlier->last_call;
    }
    rank_.store(rank, std::memory_order_release);
    log_.store(rank != nullptr ? rank->log.get() : nullptr, std::memory_order_release);
    if (rank != nullptr) rank->definitions.names(name_table());
    for (std::size_t index = 0; early_notes_ != nullptr && index < early_notes_->size(); ++index)
      note(NoteKind::kRemark, (*early_notes_)[index]);
  }
  if (rank != nullptr) rank->has_mpi_peers |= is_mpi && identity.world_size > 1;
  if (rank != nullptr) announce(*rank, identity.flags);
  return rank != nullptr;
}

ProcessRecorder::Rank* ProcessRecorder::open_log(const RankIdentity& identity) {
  auto log = create_rank_log(identity.rank, [&](LogWriter& fresh) { Definitions(fresh).identity(identity); });
  if (!log) return nullptr;
  watch_exit_and_fork();
  if (thread_state != nullptr) thread_state->sites = {};  // Cached sites belong to another log.
  return new Rank(std::move(log), identity);
}

void ProcessRecorder::announce(Rank& rank, std::uint32_t flags) {
  if (StackSource* source = stack_source_.load()) {
    rank.life.answer_stack_requests(*source);
    flags |= identity_flags::kSamplesItself;
  }
  if ((flags & ~rank.identity.flags) == 0) return;
  rank.identity.flags |= flags;
  rank.definitions.identity(rank.identity);
}

bool ProcessRecorder::add_flags(std::uint32_t identity_flags) {
  const std::lock_guard guard(join_lock_);
  Rank* rank = current();
  if (rank == nullptr || (rank->identity.flags & identity_flags::kAlone) != 0) return false;
  announce(*rank, identity_flags);
  return true;
}

int ProcessRecorder::rank() const {
  const Rank* rank = current();
  return rank != nullptr ? rank->identity.rank : -1;
}

int ProcessRecorder::world_size() const {
  const Rank* rank = current();
  return rank != nullptr ? rank->identity.world_size : 0;
}

void ProcessRecorder::allow_move() {
  const std::lock_guard guard(join_lock_);
  if (Rank* rank = current()) rank->may_move = !rank->has_mpi_peers;
}

void ProcessRecorder::watch_signals() {
  const std::lock_guard guard(join_lock_);
  if (is_recording()) watch_fatal_signals();
}

void ProcessRecorder::set_stack_source(StackSource& source) {
  const std::lock_guard guard(join_lock_);
  stack_source_.store(&source);
  interrupt_echoes();
  if (Rank* rank = current()) announce(*rank, 0);
}

void ProcessRecorder::forget_after_fork() {
  rank_.store(nullptr);
  log_.store(nullptr);
  forget_memory_after_fork();
  if (thread_state != nullptr) thread_state->id = own_thread_id();
  early_notes_ = nullptr;
  join_lock_.unlock();
}

void ProcessRecorder::note(NoteKind kind, std::string_view text) {
  if (Rank* rank = current()) rank->definitions.note(kind, text);
}

void ProcessRecorder::explain_gap(std::string_view text) { leave_explanation(text); }

GroupId ProcessRecorder::define_group(const GroupSpec& group) {
  Rank* rank = current();
  if (rank == nullptr || group.members.empty()) return 0;
  const GroupId id = rank->add_group();
  std::unique_ptr<PassingDefinition> definition = rank->definitions.describe(id, group);
  if (!definition) {
    note(NoteKind::kHiddenCalls, "a group whose members form thousands of separate ranges was not recorded");
    return 0;
  }
  // Only MPI's programs make and free groups without end.
  if (id <= GroupTable::kEarlyGroups || group.api != Api::kMpi) {
    rank->definitions.group(*definition);
    return id;
  }
  const auto held = rank->log->hold(kCalls);
  GroupEntry& entry = *rank->groups.find(id);
  entry.passing = std::move(definition);
  entry.passing->chunk = ~std::uint64_t{0};
  entry.passing->is_alone = group.members.size() == 1;
  if (!entry.passing->is_alone) rank->keep_defined(entry);
  return id;
}

GroupId ProcessRecorder::define_membership(format::Membership record, std::string_view name,
                                           std::string_view device_identity) {
  Rank* rank = current();
  if (rank == nullptr) return 0;
  record.id = rank->add_group();
  rank->definitions.membership(record, name, device_identity);
  return record.id;
}

void ProcessRecorder::leave_group(GroupId group, SiteId site) {
  Rank* rank = current();
  if (rank == nullptr) return;
  const auto held = rank->log->hold(kCalls);
  const GroupEntry* entry = rank->groups.find(group);
  if (entry == nullptr) return;
  rank->log->interrupt();
  const bool is_defined = !entry->passing || entry->passing->calls != 0;
  rank->groups.remove(group);
  if (is_defined) rank->log->append(kCalls, format::LeaveGroup{group, site});
}

TypeId ProcessRecorder::define_type(const TypeSpec& type) {
  Rank* rank = current();
  return rank != nullptr ? rank->definitions.type(type) : 0;
}

NameId ProcessRecorder::define_name(std::string_view text) {
  const NameId id = name_table().intern(text);
  if (Rank* rank = current()) rank->definitions.names(name_table());
  return id;
}

std::string_view ProcessRecorder::name(NameId id) {
  const std::string* text = name_table().find(id);
  return text != nullptr ? std::string_view(*text) : "?";
}

bool ProcessRecorder::has_room_for_detail() {
  Rank* rank = current();
  if (rank == nullptr || rank->definitions.has_room_for_detail()) return rank != nullptr;
  note(NoteKind::kRemark, "some names and lines of operators were not recorded. Raise --log-limit");
  return false;
}

void ProcessRecorder::compilation(CompilationStage stage, std::string_view function, std::string_view detail) {
  if (!is_recording()) return;
  const SiteId site = stage != CompilationStage::kGuard ? interpreter_site() : 0;
  ThreadState& thread = this_thread();
  TailBuilder tail(thread.scratch);
  tail.add_text(function);
  tail.add_text(detail);
  // Compilations explain stalls, so they go where operators cannot evict them. Guards are too many for that lane.
  append(stage != CompilationStage::kGuard ? kCalls : format::Lane::kActivity,
         format::Compilation{.thread = thread.id, .site = site, .step = step_, .stage = stage}, tail.finish());
}

std::uint64_t ProcessRecorder::collectives_on(GroupId group) {
  Rank* rank = current();
  if (rank == nullptr) return 0;
  const auto held = rank->log->hold(kCalls);
  GroupNumbering* numbering = rank->numbering(group);
  return numbering != nullptr ? numbering->counter_of({.op = Op::kBarrier}).sequence : 0;
}

void ProcessRecorder::replicas(const format::Replicas& claim, std::span<const format::Replica> tensors,
                               std::string_view settings, std::span<const format::Training> training) {
  TailBuilder tail(this_thread().scratch);
  tail.add_all(tensors);
  tail.add_text(settings);
  tail.add_all(training);
  if (!tail.overflowed()) append(kCalls, claim, tail.finish());
}

void ProcessRecorder::hazard(format::Hazard record, std::string_view text) {
  record.position = position_of(this_thread());
  if (Rank* rank = current()) rank->definitions.hazard(record, text);
}

SiteId ProcessRecorder::find_site(std::uint64_t key) {
  Rank* rank = current();
  return rank != nullptr ? rank->definitions.find_site(key) : 0;
}

SiteId ProcessRecorder::define_site(std::uint64_t key, std::span<const FrameView> frames) {
  Rank* rank = current();
  return rank != nullptr ? rank->definitions.site(key, frames) : 0;
}

SiteId ProcessRecorder::interpreter_site() {
  StackSource* source = stack_source_.load(std::memory_order_acquire);
  if (source == nullptr || !is_recording()) return 0;
  const SiteId site = source->calling_thread_site();
  return site != 0 ? site : source->main_thread_site();
}

[[gnu::noinline]] SiteId ProcessRecorder::caller_site() {
  return is_recording() ? hook_site(__builtin_return_address(0), __builtin_frame_address(0)) : 0;
}

// An interpreter's line can change while the native stack stays the same, so its calls are never echoed.
void ProcessRecorder::offer_to_echo(const Echo::Key& key, const CallSpec& call, const void* return_address,
                                    const void* stack_position) {
  Rank* rank = current();
  if (rank == nullptr || rank->log->calls_in_turn() == 0 || stack_source_.load() != nullptr) return;
  ThreadState& thread = this_thread();
  const SiteCache::Path& path = thread.sites.find(*this, return_address, stack_position);
  const auto held = rank->log->hold(kCalls);
  GroupEntry* entry = rank->groups.find(call.group);
  if (entry != nullptr && !entry->passing)
    thread.echo.observe(*rank->log, rank->last_call, key, path.frames, call, entry->numbering);
}

void ProcessRecorder::interrupt_echoes() const {
  LogWriter* writer = log();
  if (writer == nullptr) return;
  const auto held = writer->hold(kCalls);
  writer->interrupt();
}

void ProcessRecorder::note_when_joined(std::string text) {
  const std::lock_guard guard(join_lock_);
  note(NoteKind::kRemark, text);
  if (early_notes_ == nullptr) early_notes_ = new std::vector<std::string>;
  early_notes_->push_back(std::move(text));
}

CallId ProcessRecorder::call(const CallSpec& call) {
  Rank* rank = current();
  if (rank == nullptr) return 0;
  if (call.group - 1 < rank->earlier_groups) [[unlikely]] {
    if (!is_housekeeping(call.op))
      note(NoteKind::kHiddenCalls, "calls on a communicator of a process's earlier world were not recorded");
    return 0;
  }
  ThreadState& thread = this_thread();
  const auto held = rank->log->hold(kCalls);
  GroupEntry* entry = rank->groups.find(call.group);
  if (is_leaving(call.op)) [[unlikely]] {
    GroupNumbering none;
    return write_call(*rank, none, thread, call);
  }
  if (entry == nullptr) return 0;
  if (entry->passing) [[unlikely]] {
    if (entry->passing->is_alone && is_collective(call.op) && (call.flags & call_flags::kBlocking) != 0) return 0;
    rank->keep_defined(*entry);
  }
  if ((call.flags & call_flags::kProvisional) != 0) {
    thread.provisional = call;
    thread.before_provisional = entry->numbering.counter_of(call);
  }
  return write_call(*rank, entry->numbering, thread, call);
}

CallId ProcessRecorder::call_together(std::span<const CallSpec> calls) {
  Rank* rank = current();
  if (rank == nullptr) return 0;
  const ThreadState& thread = this_thread();
  const auto held = rank->log->hold(kCalls);
  if (std::ranges::any_of(calls, [&](const CallSpec& call) { return rank->numbering(call.group) == nullptr; }))
    return 0;
  if (~rank->last_call < calls.size()) rank->last_call = 0;
  const CallId first = rank->last_call + 1;
  for (const CallSpec& call : calls) write_call(*rank, *rank->numbering(call.group), thread, call);
  return first;
}

[[gnu::always_inline]] inline CallId ProcessRecorder::write_call(Rank& rank, GroupNumbering& numbering,
                                                                 const ThreadState& thread,
                                                                 const CallSpec& call) const {
  if (++rank.last_call == 0) ++rank.last_call;
  format::Call record{.id = rank.last_call,
                      .thread = thread.id,
                      .group = call.group,
                      .site = call.site,
                      .peer = call.peer,
                      .tag = call.tag,
                      .parent = call.parent,
                      .flags = call.flags,
                      .op = call.op,
                      .reduction = call.reduction,
                      .position = position_of(thread)};
  numbering.number(call, record);
  rank.log->append(kCalls, record, call.operands);
  return record.id;
}

void ProcessRecorder::done(CallId call, Outcome outcome) {
  if (call != 0) append(kCalls, format::Done{.id = call, .peer = kNoPeer, .outcome = outcome});
}

void ProcessRecorder::received(CallId call, Outcome outcome, std::int32_t peer, std::int32_t tag) {
  if (call != 0) append(kCalls, format::Done{.id = call, .peer = peer, .tag = tag, .outcome = outcome});
}

void ProcessRecorder::failed(CallId call, Outcome outcome, std::string_view error) {
  Rank* rank = current();
  if (rank == nullptr || call == 0) return;
  constexpr std::size_t kMaxErrorBytes = 1000;
  std::array<std::byte, kMaxErrorBytes + 2 * format::kWordBytes> storage{};
  TailBuilder tail(storage);
  tail.add_text(error.substr(0, kMaxErrorBytes));
  const ThreadState* thread = outcome == Outcome::kRejected ? &this_thread() : nullptr;
  const auto held = rank->log->hold(kCalls);
  if (GroupNumbering* numbering = thread != nullptr ? rank->numbering(thread->provisional.group) : nullptr) {
    GroupNumbering::Counter& counter = numbering->counter_of(thread->provisional);
    if (counter.sequence == thread->before_provisional.sequence + 1) counter = thread->before_provisional;
  }
  rank->log->append(kCalls, format::Done{.id = call, .peer = kNoPeer, .outcome = outcome}, tail.finish());
}

void ProcessRecorder::stop_numbering_receives(GroupId group) {
  Rank* rank = current();
  if (rank == nullptr) return;
  const auto held = rank->log->hold(kCalls);
  if (GroupNumbering* numbering = rank->numbering(group)) numbering->stop_numbering_receives();
  rank->log->interrupt();
}

void ProcessRecorder::begin_serving(CallId call, SiteId site) {
  ThreadState& thread = this_thread();
  thread.served_call = thread.cause = call;
  thread.served_site = site;
  thread.has_served = false;
}

bool ProcessRecorder::end_serving() {
  ThreadState& thread = this_thread();
  thread.served_call = thread.cause = 0;
  return std::exchange(thread.has_served, false);
}

void ProcessRecorder::wait(std::span<const CallId> calls, WaitMode mode, SiteId site) {
  if (!is_recording()) return;
  constexpr std::size_t kMaxCalls = TailBuilder::kMaxBytes / sizeof(CallId);
  if (calls.size() > kMaxCalls) {
    calls = calls.first(kMaxCalls);
    // One of the calls left out could end the wait.
    if (mode == WaitMode::kAny) mode = WaitMode::kTimed;
  }
  ThreadState& thread = this_thread();
  TailBuilder tail(thread.scratch);
  tail.add_all(calls);
  append(
      kCalls,
      format::Wait{.thread = thread.id, .site = site, .calls = static_cast<std::uint32_t>(calls.size()), .mode = mode},
      tail.finish());
}

void ProcessRecorder::resume(bool has_failed) {
  if (is_recording()) append(kCalls, format::Resume{this_thread().id, has_failed ? 1U : 0U});
}

bool ProcessRecorder::is_poll_record_due() {
  const Nanoseconds now = read_clock(CLOCK_MONOTONIC_COARSE);
  Nanoseconds& last = this_thread().last_poll_record;
  if (now - last < kPollRecordInterval) return false;
  last = now;
  return true;
}

void ProcessRecorder::life(LifeStage stage, int code, std::string_view text, std::span<const FrameView> frames) {
  if (Rank* rank = current()) {
    rank->life.write({.thread = own_thread_id(), .code = code, .stage = stage}, text, frames);
  }
}

void ProcessRecorder::allocated(Pool pool, int device, std::uint64_t address, std::uint64_t bytes) {
  memory_ledger().add(pool, device, address, bytes);
}

void ProcessRecorder::released(Pool pool, std::uint64_t address) { memory_ledger().remove(pool, address); }

void ProcessRecorder::out_of_memory(Pool pool, int device, std::uint64_t requested) {
  memory_ledger().refuse(pool, device, requested);
}

ProcessRecorder::Rank* ProcessRecorder::current_in_own_process() const {
  Rank* rank = current();
  return rank != nullptr && rank->pid == getpid() ? rank : nullptr;
}

void ProcessRecorder::record_ending(LifeStage stage, int code) {
  Rank* rank = current_in_own_process();
  if (rank == nullptr) return;
  const format::Life record{.thread = own_thread_id(), .code = code, .stage = stage};
  if (stage == LifeStage::kLeftWorld) return rank->life.write(record);
  if (StackSource* source = stack_source_.load()) {
    rank->life.write(record);
    rank->life.write_interpreter_stacks(*source);
  } else {
    rank->life.write_with_native_stack(record);
  }
}

void ProcessRecorder::record_signal(int signal, pid_t sender) {
  Rank* rank = current_in_own_process();
  if (rank == nullptr) return;
  const auto thread = own_thread_id();
  const bool is_from_ancestor = std::ranges::find(rank->ancestors, sender) != rank->ancestors.end();
  const SignalOrigin origin = sender == rank->pid ? SignalOrigin::kSelf
                              : is_from_ancestor  ? SignalOrigin::kAncestor
                                                  : SignalOrigin::kOther;
  // The signal is written first and alone, since reading a smashed stack may be the last thing that the process does.
  rank->life.write({.thread = thread, .code = signal, .stage = LifeStage::kSignal, .origin = origin});
  if (StackSource* source = stack_source_.load()) {
    rank->life.write_interpreter_stacks(*source);
  } else {
    rank->life.write_with_native_stack({.thread = thread, .stage = LifeStage::kStack});
  }
}

void ProcessRecorder::record_bad_argument(std::string_view text) {
  if (Rank* rank = current())
    rank->life.write_with_native_stack({.thread = own_thread_id(), .stage = LifeStage::kBadArgument}, text);
}

void ProcessRecorder::record_thread_exit(ThreadId thread) {
  if (Rank* rank = current()) rank->life.write({.thread = thread, .stage = LifeStage::kThreadExit});
}

}  // namespace oddrank

oddrank::Recorder* oddrank_recorder() { return &oddrank::the_recorder; }
