#include "aggregator/matching/comparison.h"

#include <algorithm>

#include "aggregator/matching/majority.h"
#include "aggregator/matching/transfers.h"

namespace oddrank {
namespace {

using Shape = std::vector<std::int64_t>;

// Dimensions of size one change nothing about which elements meet.
Shape squeezed(const Shape& shape) {
  Shape kept;
  std::ranges::copy_if(shape, std::back_inserter(kept), [](std::int64_t size) { return size != 1; });
  return kept;
}

// A flat buffer is a usual way to receive, but not to take part in a reduction.
bool have_like_shapes(const Call& one, const Call& other) {
  if (!one.library().is_framework || one.operands.size() != other.operands.size()) return true;
  for (std::size_t index = 0; index < one.operands.size(); ++index) {
    const Operand& first = one.operands[index];
    const Operand& second = other.operands[index];
    const bool is_one_block = first.role == Role::kData || first.role == Role::kSend || first.role == Role::kReceive;
    if (!is_one_block || first.role != second.role || first.count != second.count || first.count == 0) continue;
    const Shape shape = squeezed(first.extents);
    const Shape other_shape = squeezed(second.extents);
    const bool is_flat_buffer = !one.reduces() && std::min(shape.size(), other_shape.size()) <= 1;
    if (shape != other_shape && !is_flat_buffer) return false;
  }
  return true;
}

template <class Key>
std::optional<Difference> compare_by(const Calls& calls, Aspect aspect, bool prevents_completion, Key key) {
  auto difference =
      partition_calls(calls, aspect, [&](const Call& one, const Call& other) { return key(one) == key(other); });
  if (difference) difference->prevents_completion = prevents_completion;
  return difference;
}

template <class Predicate>
Calls only(const Calls& calls, Predicate is_wanted) {
  Calls kept;
  std::ranges::copy_if(calls, std::back_inserter(kept), [&](const CallPtr& call) { return is_wanted(*call); });
  return kept;
}

// PyTorch names a group by how many came before it, so all ranks must list all groups in one order.
std::optional<Difference> compare_creations(const Calls& calls) {
  const auto is_same_group = [](const Call& one, const Call& other) {
    return one.created->members == other.created->members && one.created->name == other.created->name;
  };
  auto difference = partition_calls(calls, Aspect::kMembers, [&](const Call& one, const Call& other) {
    return one.created == other.created || is_same_group(one, other);
  });
  if (!difference) {
    difference =
        compare_by(calls, Aspect::kPurpose, false, [](const Call& call) { return std::pair(call.created, call.site); });
    if (difference) difference->severity = Severity::kNote;
    return difference;
  }
  bool is_member_misled = false;
  int groups_sharing_name = 0;
  for (const Calls& side : difference->sides) {
    const Group& group = *side.front()->created;
    const auto is_member = [&](const CallPtr& call) { return group.contains(call->rank); };
    const auto agreeing = std::ranges::count_if(side, is_member);
    is_member_misled |= agreeing > 0 && std::ranges::count_if(calls, is_member) > agreeing;
    groups_sharing_name += agreeing > 0 && group.size() > 1 ? 1 : 0;
  }
  if (!is_member_misled && groups_sharing_name < 2) return std::nullopt;
  difference->severity = is_member_misled ? Severity::kError : Severity::kWarning;
  difference->prevents_completion = true;
  return difference;
}

bool is_plainly_equal(const Call& one, const Call& other) {
  return one.op == other.op && one.flags == other.flags && one.peer == other.peer && one.tag == other.tag &&
         one.reduction == other.reduction && one.operands == other.operands;
}

// NCCL moves bytes where it does not reduce.
void excuse_equal_bytes(Difference& difference) {
  const Call& first = *difference.sides.front().front();
  if (!first.library().moves_plain_bytes || first.reduction != Reduction::kNone || difference.aspect != Aspect::kType)
    return;
  const auto bytes = [](const Call& call) {
    return Payload{call.operands.front().type, call.operands.front().count}.bytes();
  };
  const auto is_as_long = [&](const Calls& side) {
    return !side.front()->operands.empty() && bytes(*side.front()) == bytes(first);
  };
  if (std::ranges::all_of(difference.sides, is_as_long)) difference.severity = Severity::kWarning;
}

bool has_only_shared_data(const Call& call) {
  return std::ranges::all_of(call.operands, [](const Operand& operand) { return operand.role == Role::kData; });
}

}  // namespace

std::optional<Difference> compare_collectives(const Calls& calls) {
  const Call& first = *calls.front();
  if (first.op != Op::kDeclareGroup && has_only_shared_data(first) &&
      std::ranges::all_of(calls, [&](const CallPtr& call) { return is_plainly_equal(first, *call); })) {
    return std::nullopt;
  }
  const auto operation = [](const Call& call) {
    return std::pair(call.op, call.flags & (call_flags::kImmediate | call_flags::kPersistent));
  };
  // What a rank with no neighbours calls, or how often, concerns nobody.
  const auto is_isolated = [](const CallPtr& call) {
    return is_among_neighbors(call->op) && neighbors_of(*call).empty();
  };
  if (std::ranges::any_of(calls, is_isolated)) {
    Calls parties = calls;
    std::erase_if(parties, is_isolated);
    return parties.empty() ? std::nullopt : compare_collectives(parties);
  }
  if (auto found = compare_by(calls, Aspect::kOperation, true, operation)) return found;
  if (first.op == Op::kDeclareGroup) return compare_creations(calls);
  if (!first.operands.empty() && first.operands.front().role == Role::kArgument) {
    const Calls whole = only(calls, [](const Call& call) { return !call.operands.empty(); });
    return compare_by(whole, Aspect::kArgument, false, [](const Call& call) { return call.operands; });
  }
  const auto device = [](const Call& call) { return call.has(call_flags::kOnDevice); };
  if (auto found = compare_by(calls, Aspect::kDevice, true, device)) return found;
  const auto capture = [](const Call& call) { return call.flags & (call_flags::kCaptured | call_flags::kReplayed); };
  if (auto found = compare_by(calls, Aspect::kCapture, true, capture)) return found;

  // The root's own side of an intercommunicator names no root and no operation.
  const Calls involved = only(calls, [](const Call& call) {
    return !is_rooted(call.op) || call.peer >= 0 || call.has(call_flags::kArgumentsUnknown);
  });
  if (involved.empty()) return std::nullopt;
  if (auto found = compare_by(involved, Aspect::kRoot, true,
                              [](const Call& call) { return is_rooted(call.op) ? call.peer : 0; }))
    return found;
  auto transfers = compare_transfers(involved);
  if (transfers) excuse_equal_bytes(*transfers);
  if (transfers && transfers->severity == Severity::kError) return transfers;
  if (auto found = compare_by(involved, Aspect::kReduction, false, [](const Call& call) { return call.reduction; })) {
    return found;
  }
  if (transfers) return transfers;
  if (first.library().plans_calls_together) {
    auto grouping = compare_by(calls, Aspect::kGrouping, false, [](const Call& call) { return call.tag; });
    if (grouping) grouping->severity = Severity::kWarning;
    return grouping;
  }
  auto shapes = partition_calls(involved, Aspect::kShape, have_like_shapes);
  if (!shapes)
    shapes = compare_by(involved, Aspect::kMemoryOrder, false,
                        [](const Call& call) { return call.has(call_flags::kPermuted); });
  if (shapes) shapes->severity = Severity::kWarning;
  return shapes;
}

std::optional<Difference> compare_digests(const Calls& calls) {
  // Across an intercommunicator, ranks that stand by leave out arguments.
  if (calls.front()->group->is_inter()) return std::nullopt;
  return compare_by(calls, Aspect::kHistory, false, [](const Call& call) { return call.digest; });
}

std::optional<Difference> compare_message(const CallPtr& send, const CallPtr& receive) {
  if (send->operands.empty() || receive->operands.empty() || send->operands == receive->operands) return std::nullopt;
  const Operand& sent = send->operands.front();
  const Operand& expected = receive->operands.front();
  // MPI tells the receiver how much arrived. A tensor keeps its shape, and whatever it held before.
  const Fit fit = compare_payloads({sent.type, sent.count}, {expected.type, expected.count},
                                   send->library().accepts_short_messages);
  if (fit == Fit::kSame && have_like_shapes(*send, *receive)) return std::nullopt;
  Difference difference{.aspect = Aspect::kShape, .severity = Severity::kWarning, .sides = {{send}, {receive}}};
  if (fit != Fit::kSame) classify(difference, fit);
  excuse_equal_bytes(difference);
  difference.prevents_completion =
      send->has(call_flags::kOnDevice) &&
      Payload{sent.type, sent.count}.bytes() != Payload{expected.type, expected.count}.bytes();
  return difference;
}

}  // namespace oddrank
