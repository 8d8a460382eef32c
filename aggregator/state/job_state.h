// Builds the state of a job's ranks and groups from their events, for the checks to read.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "aggregator/matching/bufferless_replay.h"
#include "aggregator/matching/collective_matcher.h"
#include "aggregator/matching/memberships.h"
#include "aggregator/matching/message_matcher.h"
#include "aggregator/state/call_order.h"
#include "aggregator/state/omissions.h"
#include "aggregator/state/rank_state.h"
#include "aggregator/tensors/layout_matcher.h"
#include "aggregator/tensors/replica_matcher.h"

namespace oddrank {

struct GroupState {
  explicit GroupState(const Group& definition) : group(definition), collectives(definition) {}

  const Group& group;
  CollectiveMatcher collectives;
  MessageMatcher messages;
  std::map<Rank, Arrival> departures;  // members that have destroyed the group
  std::set<Rank> users;
  std::map<Rank, int> places_left;
};

// The state of one launch of a job, as far as its events have been added. It does no I/O and has no
// clock, so it behaves the same live and post mortem. Events of different ranks may come in any order.
class JobState {
 public:
  explicit JobState(int size) : ranks_(static_cast<std::size_t>(size)), replay_(size) {}

  void add(Rank rank, Event&& event);
  // Adds an event that stands for `count` events, as an excerpt has for device work and kernels.
  void add_repeated(Rank rank, const Event& event, std::uint64_t count);
  // Counts operators and ranges that have no values, and so are not added as events.
  void count_scopes(std::uint64_t operators, bool has_steps) {
    retired_.operators += operators;
    has_steps_ |= has_steps;
  }
  // Counts the calls that agree by their digests, and will not be added. Call this before each examination's events.
  void omit(const Omissions& omissions);
  [[nodiscard]] const std::optional<Statistics>& omitted() const { return omitted_; }
  // The events come from dumps, which say neither when nor how a rank ended. Findings then claim neither.
  void mark_as_from_dumps() { is_from_dumps_ = true; }
  [[nodiscard]] bool is_from_dumps() const { return is_from_dumps_; }
  // Its logs may be of several worlds that cannot be told apart, so nothing follows from how their calls pair up.
  void doubt_pairing() { is_pairing_in_doubt_ = true; }
  [[nodiscard]] bool is_pairing_in_doubt() const { return is_pairing_in_doubt_; }
  // The ranks that have gone on to another world.
  [[nodiscard]] const std::set<Rank>& movers() const { return movers_; }
  void add_outage(Outage outage) { outages_.push_back(std::move(outage)); }
  void forget_outages() { outages_.clear(); }
  [[nodiscard]] const std::vector<Outage>& outages() const { return outages_; }
  void observe(Rank rank, Observation observation) { state(rank).observation = std::move(observation); }
  // Takes calls from before `time`, which the library has neither accepted nor refused, to be under way.
  void accept_calls_before(Nanoseconds time);

  // Advances what trails the matchers.
  void catch_up();

  [[nodiscard]] const BufferlessReplay& replay() const { return replay_; }
  [[nodiscard]] int size() const { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] const RankState& rank(Rank rank) const {
    static const RankState unknown;
    return rank != kUnknownRank ? ranks_[static_cast<std::size_t>(rank)] : unknown;
  }
  // The groups in the order of their first use, less those that all members have left in good order.
  [[nodiscard]] std::vector<const GroupState*> groups() const;
  [[nodiscard]] const GroupState* find(const Group& group) const;
  [[nodiscard]] const std::map<std::string, NoteKind>& notes() const { return notes_; }
  [[nodiscard]] const CallOrder& call_order() const { return call_order_; }
  [[nodiscard]] bool has_device_calls() const { return has_device_calls_; }
  [[nodiscard]] bool has_nccl_calls() const {
    return std::ranges::any_of(memberships_.members,
                               [](const auto& entry) { return entry.first->library().launches_kernels; });
  }
  [[nodiscard]] bool has_unwatched_calls() const { return unwatched_calls_ != 0; }
  [[nodiscard]] const LayoutMatcher& layouts() const { return tensors_->layouts; }
  [[nodiscard]] const ReplicaMatcher& replicas() const { return tensors_->replicas; }
  [[nodiscard]] const Parallelism& parallelism() const { return tensors_->parallelism; }
  // By rank, over all groups.
  [[nodiscard]] std::vector<Delays> delays() const;
  // Whether the job marks its steps. A program with no optimizer is in step 0 throughout.
  [[nodiscard]] bool has_steps() const { return has_steps_; }
  [[nodiscard]] const Memberships& memberships() const { return memberships_; }
  // The member or, where the logs leave little doubt, the rank that has yet to join in that place.
  [[nodiscard]] Rank presumed_member(const Group& group, int index) const;
  [[nodiscard]] Statistics statistics() const;

 private:
  struct Entry {
    std::uint64_t order;
    std::unique_ptr<GroupState> state;
  };

  RankState& state(Rank rank) { return ranks_[static_cast<std::size_t>(rank)]; }
  GroupState& state(const Group& group);

  template <Definition Body>
  void on(Rank rank, Nanoseconds /*time*/, Body&& definition) {
    state(rank).dictionary.absorb({catalog_, rank, size()}, std::forward<Body>(definition));
  }
  void on(Rank rank, Nanoseconds time, event::Identity&& identity);
  void on(Rank rank, Nanoseconds time, event::Group&& group);
  void on(Rank rank, Nanoseconds time, event::Note&& note);
  void on(Rank rank, Nanoseconds time, event::Call&& recorded);
  void on(Rank rank, Nanoseconds time, event::Done&& done);
  void on(Rank rank, Nanoseconds time, event::Wait&& wait);
  void on(Rank rank, Nanoseconds time, event::Resume resume);
  void on(Rank rank, Nanoseconds time, event::LeaveGroup leave);
  void on(Rank rank, Nanoseconds time, event::Gap gap);

  // This is in job_state_life.cpp.
  void on(Rank rank, Nanoseconds time, event::Life&& life);
  void on(Rank rank, Nanoseconds /*time*/, event::LifeGap gap) { state(rank).lost_life += gap.records; }
  // These are in job_state_devices.cpp.
  void on(Rank rank, Nanoseconds time, event::Membership&& membership);
  void on(Rank rank, Nanoseconds time, event::Launch&& launch);
  void on(Rank rank, Nanoseconds time, event::Synchronize&& wait);
  void on(Rank rank, Nanoseconds time, event::Abandon abandon);
  void on(Rank rank, Nanoseconds time, event::OutOfMemory request);
  void on(Rank rank, Nanoseconds time, event::DeviceWork work);
  void on(Rank rank, Nanoseconds time, event::Execution execution);
  void on(Rank rank, Nanoseconds time, event::Allocation allocation);
  void on(Rank rank, Nanoseconds time, event::MemoryUse&& use);
  void on(Rank rank, Nanoseconds time, event::ActivityGap gap);
  void on(Rank rank, Nanoseconds time, event::Compilation&& compilation);
  // These are in job_state_tensors.cpp.
  void on(Rank rank, Nanoseconds time, event::Enter&& scope);
  void on(Rank rank, Nanoseconds time, event::Leave&& scope);
  void on(Rank rank, Nanoseconds time, event::Fingerprint fingerprint);
  void on(Rank rank, Nanoseconds time, event::Layout&& layout);
  void on(Rank rank, Nanoseconds time, event::Replicas&& replicas);
  void on(Rank rank, Nanoseconds time, event::Hazard&& hazard);
  [[nodiscard]] Place place_of(Rank rank, Nanoseconds time, SiteId site, const format::Position& position) const;
  void merge_communicator(const Group& alias, const Group& group);
  void link_to_parent(RankState& own, CallId id, CallId parent, const CallPtr& call);
  bool defer(const CallPtr& call);
  void note_unserved(RankState& own, CallId id);
  void release_deferred(const Group& group);
  void excuse_harmless_aborts();

  void take_claimed_message(RankState& own, CallId probe, const Call& receive);
  void note_order(RankState& own, ThreadActivity& thread, const CallPtr& call);
  void submit(const CallPtr& call);
  void finish(const CallPtr& call, const event::Done& done);

  Catalog catalog_;
  std::vector<RankState> ranks_;
  BufferlessReplay replay_;
  CallOrder call_order_;
  std::unordered_map<const Group*, Entry> groups_;
  std::uint64_t groups_seen_ = 0;
  std::map<std::string, NoteKind> notes_;
  Statistics retired_;
  std::optional<Statistics> omitted_;
  std::vector<Outage> outages_;
  std::set<Rank> movers_;
  bool is_from_dumps_ = false;
  bool is_pairing_in_doubt_ = false;
  bool has_device_calls_ = false;
  std::uint64_t unwatched_calls_ = 0;
  Memberships memberships_;
  double slow_weight_ = 1;
  bool has_steps_ = false;
  // Claims that wait for their fingerprints point here, and a JobState may move.
  struct Tensors {
    LayoutMatcher layouts;
    ReplicaMatcher replicas;
    Parallelism parallelism;
  };
  std::unique_ptr<Tensors> tensors_ = std::make_unique<Tensors>();
};

}  // namespace oddrank
