// The one recorder of a process, as the MPI wrappers, the Python probe and the PyTorch adapter see it.
//
// Rules for code that lives in someone else's process:
// - Never change the job: no communication, no synchronisation, no exception, no change to errno.
// - When recording fails, stop, say so, and let the job go on.
// - Record entry before the call. Nothing may wait for a dump.
// - Only plain data crosses this interface, because each side may have its own C++ library.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "tracer/log/format.h"
#include "tracer/log/tail_builder.h"

namespace oddrank {

struct RankIdentity {
  int rank;
  int world_size;
  std::string_view job;  // equal on all ranks of one launch
  std::uint32_t flags;
};

struct GroupSpec {
  std::uint64_t key;
  Api api;
  std::span<const int> members;  // world ranks
  std::string_view name;
  std::string_view description;
  std::uint32_t first_side;
  std::uint16_t timeout = 0;  // in seconds
};

struct TypeSpec {
  std::string_view name;
  std::uint64_t bytes;
  std::span<const format::TypeRun> runs;
  std::uint64_t repeat;
  std::uint32_t flags;
};

struct CallSpec {
  Op op;
  GroupId group;
  SiteId site;
  std::uint16_t flags = 0;
  Reduction reduction = Reduction::kNone;
  std::int32_t peer = kNoPeer;
  std::int32_t tag = 0;
  std::uint64_t agreement = 0;  // a hash of the arguments that must be equal on all members
  CallId parent = 0;
  std::span<const std::byte> operands = {};
};

// Lays out a call's operands.
class OperandList {
 public:
  explicit OperandList(std::span<std::byte> storage) : tail_(storage) {}

  void add(Role role, TypeId type, std::int64_t count, std::span<const std::int64_t> extents = {}) {
    begin(role, type, count, extents.size());
    tail_.add_all(extents);
  }

  // The caller follows this with that many add_extent calls.
  void begin(Role role, TypeId type, std::int64_t count, std::size_t extents) {
    tail_.add(
        format::Operand{.type = type, .extents = static_cast<std::uint16_t>(extents), .role = role, .count = count});
  }

  void add_extent(std::int64_t extent) { tail_.add(extent); }

  void attach_to(CallSpec& call) {
    if (tail_.overflowed()) {
      call.flags |= call_flags::kOperandsDropped;
    } else {
      call.operands = tail_.finish();
    }
  }

 private:
  TailBuilder tail_;
};

// Finds an enumerator by its name in the log's schema, which is how Python passes it.
template <class Enum, std::size_t N>
Enum named(const std::array<std::string_view, N>& names, std::string_view name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

// An interpreter that knows the user's code better than the native stack does.
class StackSource {
 public:
  // 0 if the thread is running no interpreted code.
  virtual SiteId calling_thread_site() = 0;
  virtual SiteId main_thread_site() = 0;
  // Adds the frames of the index-th thread, or returns false if there is none. Async-signal-safe.
  virtual bool add_stack(std::size_t index, ThreadId& thread, std::uint32_t& frames, TailBuilder& tail) = 0;
  // Whether the index-th thread holds the interpreter's global lock. Async-signal-safe.
  virtual bool holds_lock(std::size_t index) = 0;

 protected:
  ~StackSource() = default;
};

// Knows the buffers of the calls that nobody has waited for yet.
class BufferGuard {
 public:
  // Records a hazard if a call is still using these bytes of host memory, which the operator `user` is about to use.
  virtual void check(std::span<const std::byte> bytes, bool is_written, std::string_view user) = 0;

 protected:
  ~BufferGuard() = default;
};

// Bytes of tensors, and the most that there have been since `peak` was last set.
struct MemoryGauge {
  std::atomic<std::int64_t> in_use{0};
  std::atomic<std::int64_t> peak{0};

  // The caller must keep concurrent updates apart.
  void add(std::int64_t bytes) {
    const std::int64_t now = in_use.load(std::memory_order_relaxed) + bytes;
    in_use.store(now, std::memory_order_relaxed);
    if (now > peak.load(std::memory_order_relaxed)) peak.store(now, std::memory_order_relaxed);
  }
};

// Every method is thread-safe, and does nothing while the process is not a rank.
class Recorder {
 public:
  // Makes this process a rank, or updates its flags. False if no log can be written, or if the
  // process has already joined as another rank.
  virtual bool join(const RankIdentity& identity) = 0;
  [[nodiscard]] virtual bool is_recording() const = 0;
  // Identifies the current log, and is null while nothing is recorded. In another log, earlier sites mean nothing.
  [[nodiscard]] virtual const void* log_identity() const = 0;
  // Chains to the handlers that are in place, so it is called after the runtime has set up its own.
  virtual void watch_signals() = 0;
  virtual void set_stack_source(StackSource& source) = 0;
  // Sends the calls that loaded binaries make by name to the hook, for each name that has one. Needs no log.
  virtual void redirect_imports(void* (*find_hook)(std::string_view name)) = 0;

  virtual void note(NoteKind kind, std::string_view text) = 0;
  // Tells the user, and the report, why something is not recorded. Needs no log.
  virtual void explain_gap(std::string_view text) = 0;

  virtual GroupId define_group(const GroupSpec& group) = 0;
  virtual void leave_group(GroupId group, SiteId site) = 0;
  virtual TypeId define_type(const TypeSpec& type) = 0;
  // Names work also while the process is not a rank.
  virtual NameId define_name(std::string_view text) = 0;
  virtual std::string_view name(NameId id) = 0;
  // False once further names and sites would crowd out the definitions that calls need.
  virtual bool has_room_for_detail() = 0;
  virtual SiteId find_site(std::uint64_t key) = 0;
  virtual SiteId define_site(std::uint64_t key, std::span<const FrameView> frames) = 0;
  // Where the interpreter is. A thread that runs none of its code is taken to work for the main one.
  virtual SiteId interpreter_site() = 0;

  // The calling thread's memory for an OperandList.
  virtual std::span<std::byte> scratch() = 0;
  virtual CallId call(const CallSpec& call) = 0;
  virtual void done(CallId call, Outcome outcome) = 0;
  virtual void received(CallId call, Outcome outcome, std::int32_t peer, std::int32_t tag) = 0;
  // kRejected also gives back the call's sequence number; it must be the thread's latest call.
  virtual void failed(CallId call, Outcome outcome, std::string_view error) = 0;
  // Declares that a receive on the group may never take a message.
  virtual void stop_numbering_receives(GroupId group) = 0;
  // Between begin_serving and end_serving, this thread's NCCL calls and kernels serve `call`. end_serving returns
  // whether NCCL was called.
  virtual void begin_serving(CallId call, SiteId site) = 0;
  virtual bool end_serving() = 0;

  virtual void wait(std::span<const CallId> calls, WaitMode mode, SiteId site) = 0;
  virtual void resume(bool has_failed) = 0;
  // True at most a few times a second, so that a polling loop shows without flooding the log.
  virtual bool is_poll_record_due() = 0;

  virtual void life(LifeStage stage, int code, std::string_view text, std::span<const FrameView> frames) = 0;

  // These keep count also while the process is not yet a rank.
  virtual void allocated(Pool pool, int device, std::uint64_t address, std::uint64_t bytes) = 0;
  virtual void released(Pool pool, std::uint64_t address) = 0;
  virtual void out_of_memory(Pool pool, int device, std::uint64_t requested) = 0;

  // The calling thread's position, which its calls, kernels and allocations are stamped with. Its step is not used.
  virtual format::Position& position() = 0;
  virtual std::atomic<std::uint32_t>& step() = 0;
  virtual MemoryGauge& device_tensors() = 0;
  virtual void enter(const format::Enter& scope, std::span<const std::uint64_t> arguments) = 0;
  virtual void leave(const format::Leave& scope, std::span<const std::uint64_t> results) = 0;
  virtual void fingerprint(const format::Fingerprint& fingerprint) = 0;
  virtual void compilation(CompilationStage stage, std::string_view function, std::string_view detail) = 0;

  // How many collectives this rank has made on the group.
  virtual std::uint64_t collectives_on(GroupId group) = 0;
  virtual void layout(const format::Layout& layout, std::span<const format::Axis> axes) = 0;
  virtual void replicas(const format::Replicas& claim, std::span<const format::Replica> tensors,
                        std::string_view settings, std::span<const format::Training> training) = 0;
  // The record gets the calling thread's position.
  virtual void hazard(format::Hazard record, std::string_view text) = 0;
  // Null while no call is using a buffer.
  virtual std::atomic<BufferGuard*>& buffer_guard() = 0;

  TypeId define_basic_type(std::string_view name, std::uint64_t bytes) {
    const format::TypeRun run{mix(0, name), 1};
    return define_type({name, bytes, {&run, 1}, 1, 0});
  }

 protected:
  ~Recorder() = default;
};

}  // namespace oddrank

extern "C" [[gnu::visibility("default")]] oddrank::Recorder* oddrank_recorder();
