// Compares what the ranks' watchdogs have said.
#include <fmt/format.h>

#include <algorithm>

#include "launcher/text_logs/watchdog.h"
#include "tracer/reader/notation.h"

namespace oddrank::text {
namespace {

using Watchdogs = std::map<Rank, WatchdogRank>;

// The sizes of other operations may differ between ranks.
bool has_equal_sizes(const std::string& operation) {
  constexpr std::array<std::string_view, 5> kEven{"ALLREDUCE", "BROADCAST", "REDUCE", "_ALLGATHER_BASE",
                                                  "_REDUCE_SCATTER_BASE"};
  return std::ranges::count(kEven, operation) != 0;
}

// Messages and their batches have numbers of their own.
bool is_numbered_with_peers(const TimedOutCall& call) {
  return call.operation != "SEND" && call.operation != "RECV" && call.operation != "COALESCED";
}

std::string group_of(const TimedOutCall& call) {
  return !call.group.empty() ? call.group : call.may_be_default ? "default" : "?";
}

std::string describe(const TimedOutCall& call) {
  if (call.operation.empty()) return "a call";
  const std::string size = call.elements && has_equal_sizes(call.operation)
                               ? fmt::format(" of {} element{}", *call.elements, call.elements == 1 ? "" : "s")
                               : "";
  return fmt::format("{} #{}{}", call.operation, call.sequence, size);
}

class WatchdogJudge {
 public:
  WatchdogJudge(const Watchdogs& ranks, int world_size) : ranks_(ranks), world_size_(world_size) {
    // Of the calls that timed out, the one that most ranks were in.
    std::map<std::pair<std::string, std::string>, std::size_t> votes;
    std::size_t most = 0;
    for (const auto& [rank, own] : ranks) {
      const std::size_t count = own.timeout ? ++votes[{group_of(*own.timeout), describe(*own.timeout)}] : 0;
      if (count > most && own.timeout) std::tie(most, call_) = std::pair(count, &*own.timeout);
    }
  }

  std::optional<Finding> judge() {
    if (call_ == nullptr) return std::nullopt;
    for (Rank rank = 0; rank < world_size_; ++rank) sort_rank(rank);
    if (group_of(*call_) != "?") finding_.group = "group " + group_of(*call_);
    if (!call_->operation.empty())
      finding_.call_number = static_cast<std::uint64_t>(std::max<std::int64_t>(call_->sequence, 0));
    if (!differing_.empty()) {
      word_mismatch();
    } else if (!behind_.empty()) {
      word_absence();
    } else if (!silent_.empty()) {
      word_silence();
    } else {
      word_no_absence();
    }
    finding_.put_culprits_first();
    return std::move(finding_);
  }

 private:
  void add_row(Rank rank, const std::string& activity, const std::vector<Frame>& stack = {}) {
    const auto focus = std::ranges::find_if(stack, &Frame::is_user_code);
    const std::string place = focus != stack.end() ? fmt::format("{}:{}", focus->file, focus->line) : "";
    const auto [entry, is_new] = rows_.try_emplace(activity + place, finding_.locations.size());
    if (is_new) {
      finding_.locations.push_back({.activity = activity, .stack = stack});
      if (focus != stack.end()) finding_.locations.back().focus = focus - stack.begin();
    }
    finding_.locations[entry->second].ranks.push_back(rank);
  }

  void sort_timeout(Rank rank, const WatchdogRank& own, const TimedOutCall& call) {
    const bool is_comparable = group_of(call) == group_of(*call_) && group_of(call) != "?" &&
                               is_numbered_with_peers(call) && is_numbered_with_peers(*call_);
    const std::string group = group_of(call) == group_of(*call_) ? "" : " on group " + group_of(call);
    add_row(rank, "timed out in " + describe(call) + group, own.stack);
    (is_comparable && call.sequence == call_->sequence && describe(call) != describe(*call_) ? differing_
     : describe(call) == describe(*call_) && group.empty()                                   ? in_call_
                                                                                             : elsewhere_)
        .push_back(rank);
  }

  void sort_rank(Rank rank) {
    const auto found = ranks_.find(rank);
    if (found != ranks_.end() && found->second.timeout)
      return sort_timeout(rank, found->second, *found->second.timeout);
    if (found == ranks_.end() || found->second.counts.empty()) {
      silent_.push_back(rank);
      return add_row(rank, "said nothing");
    }
    const auto& all = found->second.counts;
    const auto own = all.contains(group_of(*call_)) ? all.find(group_of(*call_)) : all.begin();
    const auto [enqueued, completed] = own->second;
    const bool is_same_group = own->first == group_of(*call_) && is_numbered_with_peers(*call_);
    add_row(rank, fmt::format("last enqueued #{}, last completed #{}{}", enqueued, completed,
                              is_same_group ? "" : " on group " + own->first));
    if (is_same_group) {
      (enqueued < call_->sequence ? behind_ : in_call_).push_back(rank);
    } else {
      (enqueued > completed ? elsewhere_ : silent_).push_back(rank);
    }
  }

  [[nodiscard]] std::string wait() const {
    return fmt::format("{} timed out in {}", name_ranks(in_call_), describe(*call_));
  }

  void word_mismatch() {
    const TimedOutCall odd = ranks_.at(differing_.front()).timeout.value_or(*call_);
    finding_.kind =
        odd.operation != call_->operation ? FindingKind::kCollectiveMismatch : FindingKind::kArgumentMismatch;
    if (differing_.size() < in_call_.size()) finding_.culprits = differing_;
    finding_.message = fmt::format("{} called {} where {} called {}", name_ranks(differing_), describe(odd),
                                   name_ranks(in_call_), describe(*call_));
    if (call_->group.empty() || odd.group.empty())
      finding_.details.emplace_back("The text does not name the groups. This holds if the calls were on the same one.");
    finding_.hint =
        "the ranks went out of step at or before this call. Look for a branch that depends on the rank or its data.";
  }

  void word_absence() {
    finding_.kind = FindingKind::kMissingCollective;
    const bool is_caller_odd = in_call_.size() < behind_.size() && silent_.empty();
    finding_.culprits = is_caller_odd ? in_call_ : behind_;
    finding_.message = is_caller_odd ? fmt::format("only {} called {}; {} had not", name_ranks(in_call_),
                                                   describe(*call_), name_ranks(behind_))
                                     : fmt::format("{} had not called {} when {} timed out in it", name_ranks(behind_),
                                                   describe(*call_), name_ranks(in_call_));
    finding_.hint =
        "the text cannot tell whether an absent rank was slow, was stuck, or had skipped the call. Use `oddrank "
        "attach` while the job hangs.";
  }

  void word_silence() {
    // Members of a smaller group are not listed, so a silent rank need not be one of them.
    const bool is_whole_world = group_of(*call_) == "default";
    if (silent_.size() <= in_call_.size() + (is_whole_world ? 0 : elsewhere_.size())) finding_.culprits = silent_;
    finding_.message = fmt::format("{}, and {} reported no unfinished call", wait(), name_ranks(silent_));
    finding_.details.emplace_back(
        "A rank that never makes the call has nothing to time out. But it may also have been ended first, or its "
        "output may be missing.");
    finding_.hint = "look at the output of the silent ranks, or use `oddrank attach` while the job hangs.";
  }

  void word_no_absence() {
    if (elsewhere_.empty()) {
      finding_.message = wait() + ", and no rank is known to be absent";
      finding_.hint =
          "if the job has more ranks than these, say so with --expect-ranks. Otherwise look at the devices and the "
          "network.";
      return;
    }
    if (elsewhere_.size() < in_call_.size()) finding_.culprits = elsewhere_;
    finding_.message = fmt::format("{}, and {} in other calls", wait(), name_ranks(elsewhere_));
    finding_.hint = "ranks that share groups must use them in the same order, and none may skip a call.";
  }

  const Watchdogs& ranks_;
  int world_size_;
  const TimedOutCall* call_ = nullptr;
  Ranks in_call_;
  Ranks differing_;
  Ranks behind_;
  Ranks elsewhere_;
  Ranks silent_;
  std::map<std::string, std::size_t> rows_;
  Finding finding_{.kind = FindingKind::kStall};
};

}  // namespace

std::optional<Finding> judge_watchdog(const Watchdogs& ranks, int world_size) {
  return WatchdogJudge(ranks, world_size).judge();
}

}  // namespace oddrank::text
