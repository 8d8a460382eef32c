// Pairs up the collectives of a group's members, and keeps their mismatches and delays.
#pragma once

#include <deque>
#include <map>

#include "aggregator/matching/crossings.h"
#include "aggregator/matching/delays.h"
#include "aggregator/matching/launch_order.h"
#include "aggregator/matching/mismatch.h"
#include "aggregator/matching/trail.h"

namespace oddrank {

// Pairs the n-th collective of each member of one group. It keeps only calls that some member has yet to make.
class CollectiveMatcher {
 public:
  explicit CollectiveMatcher(const Group& group) : members_(group.members.size()), delays_(group.members.size()) {}

  // `gaps` counts the stretches that are missing from the caller's log so far. With `may_skip`, calls that
  // are absent for another reason are known to agree, and a slow call stands for `weight` like it.
  void add(const CallPtr& call, std::uint32_t gaps, bool may_skip, double weight);
  void catch_up_delays() { delays_.catch_up(); }
  // If too many calls are pending, gives up on the members that the oldest calls still wait for.
  void shed_backlog();
  [[nodiscard]] bool has_backlog() const { return pending_.size() > kMaxBacklog; }

  // The calls that some member has yet to make, by sequence number and in the members' order.
  [[nodiscard]] const std::map<std::uint64_t, Calls>& pending() const;
  [[nodiscard]] std::uint64_t oldest_pending() const { return pending_.begin()->first; }
  [[nodiscard]] bool has_reached(int member, std::uint64_t sequence) const { return at(member).next > sequence; }
  // False if the member may have made further calls in a stretch of its log that is missing.
  [[nodiscard]] bool is_position_known(int member, std::uint32_t gaps) const { return at(member).gaps == gaps; }
  // The first calls that could not complete together, if any.
  [[nodiscard]] const Calls& first_broken() const { return first_broken_; }
  [[nodiscard]] const std::deque<Footprint>& history() const { return history_; }
  [[nodiscard]] const Trail& trail() const { return trail_; }
  [[nodiscard]] std::uint64_t matched() const { return matched_; }

  // Mismatches and crossings include calls that differ although not all members have made them yet.
  [[nodiscard]] std::vector<Mismatch> mismatches() const { return std::move(examine_pending().first.entries()); }
  [[nodiscard]] Crossings crossings() const { return examine_pending().second; }
  [[nodiscard]] bool is_idle() const {
    return pending_.empty() && mismatches_.empty() && !has_uncompared_calls_ && !inversion_ &&
           crossings_.entries().empty();
  }

  [[nodiscard]] const Delays& delays(int member) const { return delays_.of(member); }
  // Whether a member's call has come after the others had been given up on, and so was compared with nothing.
  [[nodiscard]] bool has_uncompared_calls() const { return has_uncompared_calls_; }
  [[nodiscard]] const std::optional<Inversion>& inversion() const { return inversion_; }

 private:
  static constexpr std::size_t kMaxBacklog = 4096;

  struct Member {
    std::uint64_t next = 0;
    std::uint32_t gaps = 0;
  };

  [[nodiscard]] const Member& at(int member) const { return members_[static_cast<std::size_t>(member)]; }
  [[nodiscard]] std::pair<MismatchList, Crossings> examine_pending() const;
  void resolve_oldest();
  // Returns whether the calls can never complete together.
  bool examine(const Calls& calls, MismatchList& mismatches, Crossings& crossings) const;

  std::vector<Member> members_;
  DelayCounter delays_;
  double weight_ = 1;
  // Sorted only when looked at: inserting in order would be quadratic in the size of the group.
  mutable std::map<std::uint64_t, Calls> pending_;
  mutable bool is_sorted_ = true;
  std::uint64_t resolved_ = 0;
  std::uint64_t matched_ = 0;
  bool has_lost_calls_ = false;
  std::uint64_t shed_ = 0;  // the calls before this number
  bool has_uncompared_calls_ = false;
  std::deque<Footprint> history_;
  Trail trail_;
  Calls first_broken_;
  MismatchList mismatches_;
  Crossings crossings_;
  std::optional<Inversion> inversion_;
};

}  // namespace oddrank
