// Keeps the few calls of each rank that the HTML report draws.
#pragma once

#include <deque>

#include "aggregator/result/source_map.h"
#include "launcher/views/sharding_view.h"
#include "report/perfetto/call_span.h"

namespace oddrank {

inline constexpr std::uint64_t kGridColumns = 24;
inline constexpr std::uint64_t kColumnsAfterFocus = 7;

// One member's collectives around the finding's call, or else around its first unfinished call or its last call.
struct CallWindow {
  std::deque<CallSpanPtr> calls;
  std::uint64_t next = 0;  // the sequence number that it has yet to use

  [[nodiscard]] const CallSpan* find(std::uint64_t sequence) const;
};

class RecentCalls {
 public:
  RecentCalls(const PageSubject& subject, ShardingCollector& shardings);

  struct OfRank {
    CallSpanPtr obstacle;
    bool has_gap = false;
    bool is_damaged = false;
  };
  using Members = std::map<int, CallWindow>;  // by their places in the group

  // Null if the rank's log was not read.
  [[nodiscard]] const OfRank* of(Rank rank) const;
  [[nodiscard]] const std::map<const Group*, Members>& groups() const { return groups_; }
  [[nodiscard]] const Ranks& unread() const { return unread_; }
  [[nodiscard]] bool is_of_finding(const Group& group) const;
  // Whether the member is known not to have made that call.
  [[nodiscard]] bool has_not_reached(const Group& group, int index, std::uint64_t sequence) const;
  // "train.py:41", or empty. Native frames would take too long to resolve, and the findings have them.
  [[nodiscard]] const std::string& place_of(const Call& call) const;

 private:
  struct NoSymbols final : Symbolizer {
    std::vector<Frame> resolve(const RawFrame& /*frame*/) override { return {}; }
  };

  void keep(CallSpanPtr call);

  const PageSubject& subject_;
  Catalog catalog_;
  std::map<Rank, OfRank> ranks_;
  std::map<const Group*, Members> groups_;
  Ranks unread_;
  NoSymbols symbolizer_;
  mutable std::optional<SourceMap> sources_;
  mutable std::map<const RawStack*, std::string> places_;
  mutable std::map<const Group*, bool> groups_of_finding_;
};

// Equal for calls that look alike in all that their members must agree on.
std::uint64_t signature_of(const Call& call);

}  // namespace oddrank
