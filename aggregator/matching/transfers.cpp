#include "aggregator/matching/transfers.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <span>

#include "aggregator/matching/majority.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

using Payloads = std::vector<Payload>;

std::uint64_t bytes_of(std::span<const Payload> payloads) {
  return std::accumulate(payloads.begin(), payloads.end(), std::uint64_t{0},
                         [](std::uint64_t sum, const Payload& payload) { return sum + payload.bytes(); });
}

// One direction of one call.
class Direction {
 public:
  Direction(const Call& call, Role whole, Role split, Role each) : first_peer_(call.group->first_peer_of(call.index)) {
    const int peers = call.group->peer_count_of(call.index);
    for (const Operand& operand : call.operands) {
      if (operand.role == whole || operand.role == Role::kData) payloads_.push_back({operand.type, operand.count});
      if (operand.role == split) payloads_.push_back({operand.type, operand.count / peers});
      if (operand.role != each) continue;
      varies_ = true;
      for (const std::int64_t count : operand.extents) payloads_.push_back({operand.type, count});
    }
    if (varies_ && std::ssize(payloads_) != peers) payloads_.clear();
    if (varies_ && std::ranges::all_of(payloads_, [&](const Payload& one) { return one == payloads_.front(); })) {
      payloads_.resize(std::min<std::size_t>(payloads_.size(), 1));
      varies_ = false;
    }
  }

  [[nodiscard]] bool is_known() const { return !payloads_.empty(); }
  [[nodiscard]] bool varies() const { return varies_; }
  [[nodiscard]] std::span<const Payload> with(int member) const {
    return varies_ ? std::span(payloads_).subspan(static_cast<std::size_t>(member - first_peer_), 1) : payloads_;
  }

 private:
  int first_peer_;
  Payloads payloads_;
  bool varies_ = false;
};

struct Party {
  CallPtr call;
  Direction sends;
  Direction expects;

  static Party of(const CallPtr& call) {
    return {call, Direction(*call, Role::kSend, Role::kSendSplit, Role::kSendEach),
            Direction(*call, Role::kReceive, Role::kReceiveSplit, Role::kReceiveEach)};
  }

  // The block that, in this member's view, every pair exchanges.
  [[nodiscard]] std::span<const Payload> block() const { return (sends.is_known() ? sends : expects).with(0); }
};

// Where all blocks should be alike, the majority says what they should be.
std::optional<Difference> compare_blocks(const std::vector<Party>& parties) {
  Calls calls;
  std::unordered_map<const Call*, std::span<const Payload>> blocks;
  for (const Party& party : parties) {
    calls.push_back(party.call);
    blocks[party.call.get()] = party.block();
  }
  for (const Fit tolerated : {Fit::kRawBytes, Fit::kSame}) {
    const auto fit_of = [&](const Call& one, const Call& other) {
      return compare_payloads(blocks[&one], blocks[&other]);
    };
    auto difference = partition_calls(
        calls, Aspect::kCount, [&](const Call& one, const Call& other) { return fit_of(one, other) <= tolerated; });
    if (!difference) continue;
    const Call& odd = *difference->sides.front().front();
    const Call& usual = *difference->sides.back().front();
    classify(*difference, fit_of(odd, usual));
    difference->prevents_completion = bytes_of(blocks[&odd]) != bytes_of(blocks[&usual]);
    return difference;
  }
  return std::nullopt;
}

bool exchanges(const Call& sender, const Call& receiver) {
  const Group& group = *sender.group;
  if (group.is_inter() && (sender.index < group.first_side) == (receiver.index < group.first_side)) return false;
  switch (traits(sender.op).flow) {
    case Flow::kToRoot: return receiver.index == receiver.peer;
    case Flow::kFromRoot: return sender.index == sender.peer;
    default: return true;
  }
}

// Collects the pairs of members that disagree on what passes between them.
class PairCount {
 public:
  void check(const Party& sender, const Party& receiver) {
    if (!sender.sends.is_known() || !receiver.expects.is_known() || !exchanges(*sender.call, *receiver.call)) return;
    check(sender, sender.sends.with(receiver.call->index), receiver, receiver.expects.with(sender.call->index));
  }

  void check(const Party& sender, std::span<const Payload> sent, const Party& receiver,
             std::span<const Payload> expected) {
    const Fit fit = compare_payloads(sent, expected);
    if (fit == Fit::kSame) return;
    worst_ = std::max(worst_, fit);
    sizes_differ_ |= bytes_of(sent) != bytes_of(expected);
    ++pairs_;
    ++involvement_[sender.call->rank];
    if (&sender != &receiver) ++involvement_[receiver.call->rank];
    if (examples_.size() < kExamples) examples_.push_back(describe(*sender.call, sent[0], *receiver.call, expected[0]));
  }

  std::optional<Difference> conclude(const std::vector<Party>& parties, bool has_splits) {
    if (pairs_ == 0) return std::nullopt;
    Difference difference{.prevents_completion = sizes_differ_, .disagreeing_pairs = std::move(examples_)};
    classify(difference, worst_);
    if (has_splits && difference.aspect == Aspect::kCount) difference.aspect = Aspect::kSplits;
    if (pairs_ > kExamples)
      difference.disagreeing_pairs.push_back(fmt::format("{} more pairs disagree", pairs_ - kExamples));
    // One rank is to blame only if it alone is in every pair.
    for (const auto& [rank, pairs] : involvement_) {
      if (pairs == pairs_) difference.culprits.push_back(rank);
    }
    if (difference.culprits.size() > 1) difference.culprits.clear();
    Calls bystanders;
    for (const Party& party : parties) {
      if (involvement_.contains(party.call->rank)) {
        difference.sides.push_back({party.call});
      } else {
        bystanders.push_back(party.call);
      }
    }
    if (!bystanders.empty()) difference.sides.push_back(std::move(bystanders));
    return difference;
  }

 private:
  static constexpr std::size_t kExamples = 3;

  static std::string describe(const Call& sender, Payload sent, const Call& receiver, Payload expected) {
    const std::string offer = describe_data(sender, *sent.type, sent.count);
    const std::string demand = describe_data(receiver, *expected.type, expected.count);
    if (&sender == &receiver)
      return fmt::format("rank {} sends {} to itself, but expects {}", sender.rank, offer, demand);
    return fmt::format("rank {} sends {} to rank {}, which expects {}", sender.rank, offer, receiver.rank, demand);
  }

  Fit worst_ = Fit::kSame;
  bool sizes_differ_ = false;
  std::size_t pairs_ = 0;
  std::map<Rank, std::size_t> involvement_;
  std::vector<std::string> examples_;
};

// Only the root of MPI_Gatherv and MPI_Scatterv lists the counts, and it may not have arrived.
bool allows_uneven_blocks(const Call& call) {
  const auto is_per_peer = [](const Operand& operand) {
    return operand.role == Role::kSendEach || operand.role == Role::kReceiveEach;
  };
  return call.op == Op::kGatherV || call.op == Op::kScatterV || std::ranges::any_of(call.operands, is_per_peer);
}

// Two ranks can be neighbours twice over, as in a ring of two. Libraries differ on the order then, so it is ignored.
std::optional<Difference> compare_neighbors(const Calls& calls) {
  std::vector<Party> parties;
  std::map<int, std::size_t> party_of;
  std::map<std::pair<int, int>, std::array<Payloads, 2>> edges;
  for (const CallPtr& call : calls) {
    party_of[call->index] = parties.size();
    parties.push_back(Party::of(call));
    for (const Operand& operand : call->operands) {
      const auto neighbor = [&] { return static_cast<int>(operand.extents.front()); };
      if (operand.role == Role::kSendTo) edges[{call->index, neighbor()}][0].push_back({operand.type, operand.count});
      if (operand.role == Role::kReceiveFrom)
        edges[{neighbor(), call->index}][1].push_back({operand.type, operand.count});
    }
  }
  PairCount digests;
  for (auto& [ends, sides] : edges) {
    if (sides[0].empty() || sides[1].empty()) continue;
    for (Payloads& side : sides)
      std::ranges::sort(side, {}, [](Payload one) { return std::pair(one.bytes(), one.type->name); });
    digests.check(parties[party_of.at(ends.first)], sides[0], parties[party_of.at(ends.second)], sides[1]);
  }
  return digests.conclude(parties, false);
}

// With lists of counts, unequal blocks are a fault only if some pair disagrees.
std::optional<Difference> compare_pairs(const std::vector<Party>& parties, bool has_splits, bool are_blocks_equal) {
  PairCount digests;
  for (const Party& one : parties) {
    if (are_blocks_equal) {
      digests.check(one, one);
      continue;
    }
    const Flow flow = traits(one.call->op).flow;
    if (flow != Flow::kAmongAll && one.call->index != one.call->peer) continue;
    for (const Party& other : parties) flow == Flow::kToRoot ? digests.check(other, one) : digests.check(one, other);
  }
  return digests.conclude(parties, has_splits);
}

}  // namespace

std::optional<Difference> compare_transfers(const Calls& calls) {
  if (is_among_neighbors(calls.front()->op)) return compare_neighbors(calls);
  std::vector<Party> parties;
  bool has_splits = false;
  bool is_uneven = calls.front()->group->is_inter();
  for (const CallPtr& call : calls) {
    Party party = Party::of(call);
    has_splits |= allows_uneven_blocks(*call);
    is_uneven |= party.sends.varies() || party.expects.varies();
    if (party.sends.is_known() || party.expects.is_known()) parties.push_back(std::move(party));
  }
  if (is_uneven) return compare_pairs(parties, has_splits, false);
  auto by_majority = compare_blocks(parties);
  if (by_majority && !has_splits) return by_majority;
  auto by_pairs = compare_pairs(parties, has_splits, !by_majority);
  // Gloo takes a list of tensors, but only of equal ones.
  const bool is_list_of_equals = calls.front()->library().is_framework && !calls.front()->has(call_flags::kOnDevice);
  return by_pairs && by_majority && is_list_of_equals ? by_majority : by_pairs;
}

}  // namespace oddrank
