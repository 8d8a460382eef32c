// Implements the Recorder interface, and adds what only the preloaded library's own hooks need.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "tracer/hooking/imports.h"
#include "tracer/recorder/definitions.h"
#include "tracer/recorder/life_log.h"
#include "tracer/recorder/numbering.h"
#include "tracer/recorder/recorder.h"
#include "tracer/recorder/thread_state.h"

namespace oddrank {

// Has a trivial constructor and destructor, so that it works at any point in the life of a process.
class ProcessRecorder final : public Recorder {
 public:
  bool join(const RankIdentity& identity) override;
  [[nodiscard]] bool is_recording() const override { return current() != nullptr; }
  [[nodiscard]] const void* log_identity() const override { return current(); }
  void watch_signals() override;
  void set_stack_source(StackSource& source) override;
  void redirect_imports(void* (*find_hook)(std::string_view name)) override { oddrank::redirect_imports(find_hook); }
  void note(NoteKind kind, std::string_view text) override;
  void explain_gap(std::string_view text) override;
  GroupId define_group(const GroupSpec& group) override;
  void leave_group(GroupId group, SiteId site) override;
  TypeId define_type(const TypeSpec& type) override;
  NameId define_name(std::string_view text) override;
  std::string_view name(NameId id) override;
  bool has_room_for_detail() override;
  SiteId find_site(std::uint64_t key) override;
  SiteId define_site(std::uint64_t key, std::span<const FrameView> frames) override;
  SiteId interpreter_site() override;
  std::span<std::byte> scratch() override { return this_thread().scratch; }
  CallId call(const CallSpec& call) override;
  void done(CallId call, Outcome outcome) override;
  void received(CallId call, Outcome outcome, std::int32_t peer, std::int32_t tag) override;
  void failed(CallId call, Outcome outcome, std::string_view error) override;
  void stop_numbering_receives(GroupId group) override;
  void begin_serving(CallId call, SiteId site) override;
  bool end_serving() override;

  void wait(std::span<const CallId> calls, WaitMode mode, SiteId site) override;
  void resume(bool has_failed) override;
  bool is_poll_record_due() override;
  void life(LifeStage stage, int code, std::string_view text, std::span<const FrameView> frames) override;

  void allocated(Pool pool, int device, std::uint64_t address, std::uint64_t bytes) override;
  void released(Pool pool, std::uint64_t address) override;
  void out_of_memory(Pool pool, int device, std::uint64_t requested) override;

  format::Position& position() override { return this_thread().position; }
  std::atomic<std::uint32_t>& step() override { return step_; }
  MemoryGauge& device_tensors() override { return device_tensors_; }
  void enter(const format::Enter& scope, std::span<const std::uint64_t> arguments) override {
    append(format::Lane::kActivity, scope, std::as_bytes(arguments));
  }
  void leave(const format::Leave& scope, std::span<const std::uint64_t> results) override {
    append(format::Lane::kActivity, scope, std::as_bytes(results));
  }
  void fingerprint(const format::Fingerprint& fingerprint) override {
    if ((fingerprint.ticket & ticket_flags::kForOperator) != 0) append(format::Lane::kActivity, fingerprint);
    if ((fingerprint.ticket & ticket_flags::kForClaim) != 0) append(format::Lane::kCommunication, fingerprint);
  }
  std::uint64_t collectives_on(GroupId group) override;
  void layout(const format::Layout& layout, std::span<const format::Axis> axes) override {
    append(format::Lane::kCommunication, layout, std::as_bytes(axes));
  }
  void replicas(const format::Replicas& claim, std::span<const format::Replica> tensors, std::string_view settings,
                std::span<const format::Training> training) override;
  void hazard(format::Hazard record, std::string_view text) override;
  std::atomic<BufferGuard*>& buffer_guard() override { return buffer_guard_; }
  void compilation(CompilationStage stage, std::string_view function, std::string_view detail) override;

  [[nodiscard]] format::Position position_of(const ThreadState& thread) const {
    const format::Position& at = thread.position;
    return {at.module, step_.load(std::memory_order_relaxed), at.operation, at.depth, at.phase, at.service};
  }

  // Writes the membership under a new group id, and returns that id.
  GroupId define_membership(format::Membership record, std::string_view name, std::string_view device_identity);
  // Gives the calls, which belong to known groups, consecutive ids. Returns the first.
  CallId call_together(std::span<const CallSpec> calls);
  // -1 while the process is not a rank.
  [[nodiscard]] int rank() const;
  [[nodiscard]] int world_size() const;
  // Lets the next `join` begin a new log, whatever its numbers. That is refused to a rank of an MPI job.
  void allow_move();
  // Adds flags to the identity of a process that is a rank already.
  bool add_flags(std::uint32_t identity_flags);
  // The current log, or null while the process is not a rank. When it changes, earlier ids lose their meaning.
  [[nodiscard]] LogWriter* log() const { return log_.load(std::memory_order_acquire); }

  template <class Body>
  [[gnu::always_inline]] void append(format::Lane lane, const Body& body, std::span<const std::byte> tail = {}) {
    LogWriter* writer = log();
    if (writer == nullptr) return;
    const auto held = writer->hold(lane);
    writer->append(lane, body, tail);
  }

  // The site of a native hook's caller. See SiteCache::find.
  SiteId hook_site(const void* return_address, const void* stack_position) {
    if (StackSource* source = stack_source_.load(std::memory_order_acquire)) {
      if (const SiteId site = source->calling_thread_site(); site != 0) return site;
    }
    return this_thread().sites.find(*this, return_address, stack_position).site;
  }
  // Shows the thread's Echo a native call that has just completed, and whose record follows from the key alone.
  void offer_to_echo(const Echo::Key& key, const CallSpec& call, const void* return_address,
                     const void* stack_position);
  // Declares that equal keys may give other records from now on.
  void interrupt_echoes() const;
  // Like hook_site, but for code that is some calls deep within a hook.
  SiteId caller_site();
  // A remark for the log that the process has now, or gets later.
  void note_when_joined(std::string text);

  // These are async-signal-safe, and do nothing in a vfork child.
  void record_ending(LifeStage stage, int code);
  void record_signal(int signal, pid_t sender);

  void record_bad_argument(std::string_view text);
  void record_thread_exit(ThreadId thread);
  // A forked child is no rank, and must not touch its parent's log or locks.
  void forget_after_fork();

 private:
  struct Rank;

  [[nodiscard]] Rank* current() const { return rank_.load(std::memory_order_acquire); }
  [[nodiscard]] Rank* current_in_own_process() const;
  Rank* open_log(const RankIdentity& identity);
  void announce(Rank& rank, std::uint32_t flags);
  CallId write_call(Rank& rank, GroupNumbering& numbering, const ThreadState& thread, const CallSpec& call) const;

  std::atomic<Rank*> rank_{nullptr};
  std::atomic<LogWriter*> log_{nullptr};
  std::atomic<StackSource*> stack_source_{nullptr};
  SpinLock join_lock_;
  std::atomic<std::uint32_t> step_{kNoStep};
  MemoryGauge device_tensors_;
  std::atomic<BufferGuard*> buffer_guard_{nullptr};
  std::vector<std::string>* early_notes_ = nullptr;
};

extern ProcessRecorder the_recorder;

}  // namespace oddrank
