// Holds what is known of one rank: its open calls, its threads' waits, its devices and how it ended.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "aggregator/matching/collective_matcher.h"
#include "aggregator/matching/device_queue.h"
#include "aggregator/matching/tracked_call.h"
#include "aggregator/result/situation.h"
#include "aggregator/state/device_usage.h"
#include "aggregator/state/recomputations.h"
#include "aggregator/tensors/claim_inbox.h"
#include "aggregator/tensors/nan_tracker.h"
#include "tracer/reader/dictionary.h"

namespace oddrank {

struct Wait {
  Calls calls;
  bool has_unknown_calls = false;  // finished already, or never recorded
  WaitMode mode = WaitMode::kAll;
  const RawStack* site = nullptr;
  Nanoseconds since = 0;
  std::vector<std::uint64_t> launches;  // if it waits for the device
};

struct ThreadActivity {
  bool is_waiting = false;
  Wait wait;
  const Call* inside = nullptr;  // the call that the wait ends with, if it has no Resume
  Nanoseconds last_poll = 0;
  CallPtr provisional;
  Arrival last_call;  // not counting those that serve another, or that make or end a group
  std::uint64_t collectives = 0;
  CallPtr last_collective;       // the thread's last c10d collective
  std::deque<CallPtr> unserved;  // c10d calls on a device that returned without calling NCCL
  CallPtr enclosing;             // the c10d call that the thread is in, while it makes NCCL calls

  void begin_wait(WaitMode mode, const RawStack* site, Nanoseconds time) {
    is_waiting = true;
    inside = nullptr;
    wait.calls.clear();
    wait.launches.clear();
    wait.has_unknown_calls = false;
    wait.mode = mode;
    wait.site = site;
    wait.since = time;
  }

  void enter(const CallPtr& call, Nanoseconds time) {
    begin_wait(call->has(call_flags::kTimed) ? WaitMode::kTimed : WaitMode::kAll, call->site, time);
    wait.calls.push_back(call);
    inside = call.get();
  }
};

// A wait or call that ended in an error, with no success since.
struct FailedWait {
  Wait wait;
  Nanoseconds time = 0;
  bool is_by_choice = false;  // the rank itself aborted the communicator
};

// The first time that a rank aborted a communicator while its device had calls to finish.
struct Abandonment {
  CallPtr oldest;
  Nanoseconds time = 0;
};

struct LifeEvent {
  Nanoseconds time = 0;
  int code = 0;
  SignalOrigin origin = SignalOrigin::kSelf;
  ThreadId thread = 0;
  std::string text;
  const RawStack* stack = nullptr;
  std::uint32_t step = kNoStep;  // these two are known for exceptions
  std::string module;
};

// What a thread waits for outside the communication libraries.
struct Blockage {
  Awaited what = Awaited::kStoreKey;
  std::string subject;
};

struct StackSample {
  Nanoseconds time = 0;
  std::map<ThreadId, RawStack> threads;
  std::vector<Blockage> blockages;  // of the leading thread, as seen from outside the process
  ThreadId gil_holder = 0;
};

// A time in which nothing was heard from a node.
struct Outage {
  std::string host;
  Ranks ranks;
  Nanoseconds began = 0;
  Nanoseconds ended = 0;    // 0 if the node was never heard again
  bool was_closed = false;  // the node's system closed the connection, so the system was still up
};

// What only the supervisor can know of a rank.
struct Observation {
  ThreadId main_thread = 0;
  bool is_gone = false;
  Nanoseconds gone_at = 0;  // 0 if nobody was watching
  bool is_suspended = false;
  bool met_oom_killer = false;  // the out-of-memory killer struck on its host as it went
  std::string log_defect;       // why the log does not tell the whole story, if it does not
  std::optional<StackSample> native_sample;
  // Set if the supervisor has ended the rank's world. This observation and the rank's events then end at that moment.
  std::optional<Situation> stopped;
  bool was_read_whole = false;  // `oddrank run` compared every record, also those that were overwritten later
};

struct Hazard : Place {
  HazardKind kind;
  Op op;
  const RawStack* call_site;
  std::string text;
};

// A function that torch.compile has compiled. All fields but the count describe the latest compilation.
struct CompiledFunction {
  int recompilations = 0;
  std::string failed_guard;
  const RawStack* site = nullptr;
  std::uint32_t step = kNoStep;
  Nanoseconds began = 0;
  Nanoseconds ended = 0;  // 0 while it lasts
};

struct RankState {
  bool has_log = false;
  std::uint32_t flags = 0;
  Observation observation;
  Dictionary dictionary;

  std::unordered_map<CallId, CallPtr> open_calls;
  std::map<ThreadId, ThreadActivity> threads;
  std::map<ThreadId, ThreadId> works_for;  // an autograd thread, and the one that waits for it
  CallPtr last_call;
  Nanoseconds last_progress = 0;
  std::optional<FailedWait> failed_wait;

  std::uint32_t gaps = 0;
  std::uint64_t lost_records = 0;

  bool uses_mpi = false;
  CallPtr finalize;
  CallPtr last_declaration;
  int groups_in_use = 0;
  std::map<const Group*, Nanoseconds> timeouts;  // after which its calls on these groups give up

  DeviceQueue queue;
  std::vector<const std::string*> settings;  // of NCCL and the driver, as NAME=VALUE
  std::optional<Abandonment> abandonment;
  // NCCL calls name their c10d call, which has returned by then if they were coalesced.
  std::map<CallId, CallPtr> recent_device_calls;
  DeviceUsages usage;
  std::map<std::string, CompiledFunction> compiled;
  std::optional<Exhaustion> out_of_memory;
  std::uint64_t lost_activity = 0;
  std::uint64_t lost_life = 0;
  bool has_values = false;
  std::optional<DevicePlace> device;
  std::vector<Hazard> hazards;
  ClaimInbox claims;
  NanTracker nan_tracker;
  Delays delays;  // the delays in groups that are gone
  Nanoseconds first_call_time = 0;
  // With no launcher, a process that is several members of the first communicator takes only one of their numbers.
  bool is_part_of_another = false;
  std::optional<LifeEvent> exception;
  std::optional<LifeEvent> exit_request;
  std::optional<LifeEvent> abort;
  std::optional<LifeEvent> signal;
  std::optional<LifeEvent> shutdown;
  std::optional<LifeEvent> exit;
  std::optional<LifeEvent> caught;  // the latest; its code is how many of the stack's frames it has unwound
  std::uint64_t caught_count = 0;
  std::optional<LifeEvent> bad_argument;
  std::optional<LifeEvent> left_world;
  std::map<NoteKind, std::string> start;  // how it joined its world
  std::optional<LifeEvent> raised_in;     // waits for the record of its exception
  std::map<ThreadId, Blockage> blockages;
  Nanoseconds last_transfer = 0;  // when it last made a call that moves data
  CallPtr last_news;              // the last receive or collective that has completed
  Nanoseconds news_before = 0;
  Recomputations recomputations;
  int sample_number = 0;
  StackSample own_sample;

  // A poll that follows another soon, with no progress in between, continues its wait.
  ThreadActivity& begin_wait(ThreadId id, WaitMode mode, SiteId site, Nanoseconds time) {
    ThreadActivity& thread = threads[id];
    const bool is_poll = mode == WaitMode::kPoll;
    const bool goes_on_polling = is_poll && thread.is_waiting && thread.wait.mode == WaitMode::kPoll &&
                                 time - thread.last_poll < kSecond && thread.wait.since >= last_progress;
    thread.begin_wait(mode, dictionary.site(site), goes_on_polling ? thread.wait.since : time);
    (is_poll ? thread.last_poll : last_progress) = time;
    return thread;
  }

  // The first failure is the one that matters: the program's attempts to clean up fail as well.
  void end_wait(ThreadActivity& thread, bool has_failed, Nanoseconds time) {
    if (has_failed && thread.is_waiting && !failed_wait) failed_wait = {thread.wait, time};
    thread.is_waiting = false;
    thread.inside = nullptr;
    if (thread.enclosing) thread.enter(thread.enclosing, time);
  }

  [[nodiscard]] bool has(std::uint32_t identity_flag) const { return (flags & identity_flag) != 0; }
  // Whether the log is whole, so that the absence of a record means something.
  [[nodiscard]] bool is_fully_recorded() const { return has_log && observation.log_defect.empty(); }
  // Whether it is still within MPI_Init or init_process_group.
  [[nodiscard]] bool is_starting() const { return last_call && last_call->op == Op::kInit && !last_call->is_finished; }

  // Whether records have gone unread that could have shown a fault.
  [[nodiscard]] bool has_unread_evidence() const { return gaps != 0 || (has_values && lost_activity != 0); }
  [[nodiscard]] bool is_waiting(ThreadId thread) const {
    return threads.contains(thread) && threads.at(thread).is_waiting;
  }

  // The thread that makes most of the rank's collectives. A framework may keep the main thread for itself.
  [[nodiscard]] ThreadId leading_thread() const {
    std::map<ThreadId, std::uint64_t> counts{{observation.main_thread, 0}};
    for (const auto& [id, thread] : threads)
      counts[works_for.contains(id) ? works_for.at(id) : id] += thread.collectives;
    const auto most = std::ranges::max_element(counts, {}, &std::pair<const ThreadId, std::uint64_t>::second);
    return most->second > counts.at(observation.main_thread) ? most->first : observation.main_thread;
  }

  // The stacks of the rank's threads, or null if they have not been sampled since it last communicated.
  [[nodiscard]] const StackSample* current_sample() const {
    const auto& native = observation.native_sample;
    const bool has_own = own_sample.time >= last_progress && !own_sample.threads.empty();
    // Of a Python rank, only one thread is sampled from outside, and only for its native frames.
    if (has(identity_flags::kSamplesItself)) return has_own ? &own_sample : nullptr;
    if (has_own && (!native || native->time < own_sample.time)) return &own_sample;
    return native && native->time >= last_progress ? &*native : nullptr;
  }

  // The sample from outside, if the rank has not been seen to move since.
  [[nodiscard]] const StackSample* current_native_sample() const {
    const auto& native = observation.native_sample;
    return native && native->time >= std::max(last_progress, own_sample.time) ? &*native : nullptr;
  }
};

}  // namespace oddrank
