// Matches point-to-point calls, and keeps their mismatches and the calls that lack a counterpart.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <set>
#include <unordered_map>

#include "aggregator/matching/mismatch.h"

namespace oddrank {

// Pairs the sends and receives of one group: first in, first out, for each sender, receiver and tag.
//
// A receive is paired only once it has finished. Until then it may be cancelled, and a wildcard may
// take any message.
class MessageMatcher {
 public:
  // What is still open, with unfinished receives paired as well as can be told.
  struct Snapshot {
    std::unordered_map<const Call*, CallPtr> partners;
    Calls lone_sends;
    Calls lone_receives;
    std::vector<Mismatch> mismatches;
  };

  // A named receive took a message that the wildcard before it might have taken.
  struct Race {
    CallPtr send;
    CallPtr receive;
  };

  void add(const CallPtr& call);
  // The call has finished. A wildcard's peer and tag have been filled in, if they are known.
  void finish(const CallPtr& call, bool took_place);
  // A stretch of this member's log is missing.
  void lose_track_of(int member);

  [[nodiscard]] Snapshot snapshot() const;
  // Whether every message from the sender to the receiver is accounted for.
  [[nodiscard]] bool is_exact(int sender, int receiver) const;
  [[nodiscard]] std::uint64_t matched() const { return matched_; }
  [[nodiscard]] bool is_idle() const;
  // Whether so many calls have lacked their counterparts at once that some were dropped.
  [[nodiscard]] bool has_uncompared_calls() const { return has_uncompared_calls_; }
  // The last wildcard of the receiver that took a message from the sender, or null.
  [[nodiscard]] CallPtr wildcard_that_took(int sender, int receiver) const;
  [[nodiscard]] const std::vector<Race>& races() const { return races_; }
  // Whether a send to this member, or a finished receive from it, lacks its counterpart.
  [[nodiscard]] bool is_awaited(int member) const;

  static bool could_take(const Call& receive, const Call& send);

 private:
  struct Link {
    std::deque<CallPtr> sends;
    std::deque<CallPtr> receives;  // finished, but their sends have yet to be read
    bool is_exact = true;
    CallPtr wildcard;
    Nanoseconds last_receive = 0;
  };

  struct Inbox {
    using InOrder = std::map<std::uint64_t, CallPtr>;
    InOrder unfinished;
    // A finished receive waits its turn behind an earlier one that could have taken the same message.
    std::map<std::uint64_t, InOrder> held_by;
    CallPtr wildcard;  // the last that has finished

    [[nodiscard]] InOrder posted() const;
  };

  Link& link(int sender, int receiver);
  void release(Inbox& inbox, const CallPtr& receive);
  void offer(Link& link, const CallPtr& call);
  void note_wildcards(Inbox& inbox, const CallPtr& receive);
  void regain_track(Link& link);
  void pair(const CallPtr& send, const CallPtr& receive);

  std::map<std::pair<int, int>, Link> links_;  // by receiver, then sender
  std::map<int, Inbox> inboxes_;
  std::set<int> members_with_gaps_;
  MismatchList mismatches_;
  std::vector<Race> races_;
  std::uint64_t matched_ = 0;
  std::uint64_t receives_ = 0;
  bool has_uncompared_calls_ = false;
};

}  // namespace oddrank
