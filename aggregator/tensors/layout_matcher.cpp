#include "aggregator/tensors/layout_matcher.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace oddrank {
namespace {

constexpr std::size_t kMaxUnpaired = 4096;
constexpr std::size_t kMaxIntervals = 4096;

using Layouts = std::vector<LayoutPtr>;

template <class Key>
std::optional<LayoutFault> compare_layouts_by(const Layouts& claims, LayoutAspect aspect, Key key) {
  auto sorted = partition_by(claims, [&](const LayoutClaim& one, const LayoutClaim& other) {
    return std::invoke(key, one) == std::invoke(key, other);
  });
  return sorted ? std::optional(LayoutFault{std::move(*sorted), aspect}) : std::nullopt;
}

// Shards of any sizes will do, if together they are as large as the tensor and none reaches beyond it.
std::optional<LayoutFault> check_tiling(const Layouts& claims) {
  const auto is_odd = [](const LayoutPtr& claim) { return (claim->record.flags & claim_flags::kOddShard) != 0; };
  const event::Layout& first = claims.front()->record;
  if (first.copies == 0 || claims.size() != first.members || std::ranges::none_of(claims, is_odd)) return std::nullopt;
  std::uint64_t needed = first.copies;
  for (const format::Axis& axis : first.axes) needed *= static_cast<std::uint64_t>(axis.size);
  std::uint64_t held = 0;
  bool fits = true;
  for (const LayoutPtr& claim : claims) {
    std::uint64_t elements = 1;
    for (const format::Axis& axis : claim->record.axes) {
      elements *= static_cast<std::uint64_t>(axis.local_size);
      fits &= axis.local_size >= 0 && axis.local_size <= axis.size;
    }
    held += elements;
  }
  if (fits && held == needed) return std::nullopt;
  LayoutFault fault{{{{}, {}}, {}}, LayoutAspect::kTiling};
  for (const LayoutPtr& claim : claims) {
    fault.sides[is_odd(claim) ? 0 : 1].push_back(claim);
    if (is_odd(claim)) fault.culprits.push_back(claim->rank);
  }
  if (fault.sides.back().empty()) {
    fault.sides.pop_back();
    fault.culprits.clear();
  }
  return fault;
}

std::optional<LayoutFault> compare_layouts(const Layouts& claims) {
  const auto shape = [](const LayoutClaim& claim) {
    std::uint64_t key = 0;
    for (const format::Axis& axis : claim.record.axes) key = mix(key, static_cast<std::uint64_t>(axis.size));
    return key;
  };
  if (auto found = compare_layouts_by(claims, LayoutAspect::kMesh,
                                      [](const LayoutClaim& claim) { return claim.record.mesh_key; }))
    return found;
  if (auto found = compare_layouts_by(claims, LayoutAspect::kPlacements, &LayoutClaim::placements)) return found;
  if (auto found = compare_layouts_by(claims, LayoutAspect::kType, &LayoutClaim::type)) return found;
  if (auto found = compare_layouts_by(claims, LayoutAspect::kShape, shape)) return found;
  if (auto found = compare_layouts_by(claims, LayoutAspect::kTarget, &LayoutClaim::target)) return found;
  return check_tiling(claims);
}

std::optional<LayoutFault> compare_local_values(const Layouts& claims) {
  std::map<std::uint64_t, Layouts> replicas;
  for (const LayoutPtr& claim : claims) {
    if (claim->values) replicas[claim->record.replica_key].push_back(claim);
  }
  const auto agree = [](const LayoutClaim& one, const LayoutClaim& other) {
    return are_replicas(*one.values, *other.values,
                        (one.record.flags & claim_flags::kOnDevice) != 0 ? kDeviceRounding : 0);
  };
  for (const auto& [key, alike] : replicas) {
    if (auto sorted = partition_by(alike, agree)) return LayoutFault{std::move(*sorted), LayoutAspect::kValues};
  }
  return std::nullopt;
}

}  // namespace

void LayoutFaults::add(const LayoutFaults& others) {
  for (const auto kind : {&LayoutFaults::in_layout, &LayoutFaults::in_values}) {
    if (others.*kind && (!(this->*kind) || (others.*kind)->time() < (this->*kind)->time())) this->*kind = others.*kind;
  }
}

void LayoutMatcher::Interval::compare_values(std::size_t most_waiting) {
  const auto is_awaited = [](const LayoutPtr& claim) { return claim->record.ticket != 0 && !claim->values; };
  for (; !awaiting_values.empty(); awaiting_values.pop_front()) {
    if (awaiting_values.size() <= most_waiting && std::ranges::any_of(awaiting_values.front(), is_awaited)) return;
    if (!faults.in_values) faults.in_values = compare_local_values(awaiting_values.front());
  }
}

void LayoutMatcher::Interval::pair_up(bool needs_one_site) {
  while (ready == size) {
    Layouts claims;
    for (const auto& [rank, member] : members) claims.push_back(member.unpaired.front());
    const auto is_like_first = [&](const LayoutPtr& claim) {
      return claim->target->empty() == claims.front()->target->empty() &&
             (!needs_one_site || claim->site == claims.front()->site);
    };
    if (!std::ranges::all_of(claims, is_like_first)) return;
    for (auto& [rank, member] : members) {
      member.unpaired.pop_front();
      ready -= member.unpaired.empty() ? 1 : 0;
    }
    if (!faults.in_layout) faults.in_layout = compare_layouts(claims);
    if (!faults.in_layout && !faults.in_values && claims.front()->record.ticket != 0)
      awaiting_values.push_back(std::move(claims));
    compare_values(kMaxUnpaired);
  }
}

LayoutFaults LayoutMatcher::Interval::conclude(bool may_be_uneven) const {
  const bool is_even = std::ranges::all_of(
      members, [&](const auto& entry) { return entry.second.count == members.begin()->second.count; });
  if (is_given_up || (!is_even && !may_be_uneven)) return {};
  if (ready != size && awaiting_values.empty() && !may_be_uneven) return faults;
  Interval rest = *this;
  rest.pair_up(false);
  // The launcher may have ended some ranks before they got as far as the others.
  while (may_be_uneven && rest.ready > 1 && rest.ready < rest.size) {
    std::erase_if(rest.members, [](const auto& entry) { return entry.second.unpaired.empty(); });
    rest.size = rest.ready;
    rest.pair_up(true);
  }
  rest.compare_values(0);
  return rest.faults;
}

void LayoutMatcher::add(const LayoutPtr& claim) {
  const event::Layout& record = claim->record;
  Mesh& mesh = meshes_[record.ranks_key];
  std::uint64_t& moment = mesh.moments.try_emplace(claim->rank, record.moment).first->second;
  if (moment != record.moment) leave(mesh, std::exchange(moment, record.moment), claim->rank);
  // An interval that only some ranks enter is never left by all, so the oldest interval is dropped.
  if (mesh.intervals.size() > kMaxIntervals) mesh.intervals.erase(mesh.intervals.begin());

  Interval& interval = mesh.intervals[record.moment];
  if (interval.size == 0) interval.size = record.members;
  Member& member = interval.members[claim->rank];
  ++member.count;
  interval.is_given_up |=
      member.unpaired.size() == kMaxUnpaired || member.has_left || interval.members.size() > interval.size;
  if (interval.is_given_up) return;
  member.unpaired.push_back(claim);
  if (member.unpaired.size() == 1 && ++interval.ready == interval.size) interval.pair_up(true);
}

void LayoutMatcher::leave(Mesh& mesh, std::uint64_t moment, Rank rank) {
  const auto found = mesh.intervals.find(moment);
  if (found == mesh.intervals.end()) return;
  Interval& interval = found->second;
  if (std::exchange(interval.members[rank].has_left, true) || ++interval.left < interval.size) return;
  ended_.push_back(std::move(interval));
  mesh.intervals.erase(found);
  for (; !ended_.empty(); ended_.pop_front()) {
    ended_.front().compare_values(kMaxUnpaired);
    if (!ended_.front().awaiting_values.empty() && ended_.size() < kMaxIntervals) return;
    faults_.add(ended_.front().conclude(false));
  }
}

LayoutFaults LayoutMatcher::faults(bool has_job_broken) const {
  LayoutFaults all = faults_;
  for (const Interval& interval : ended_) all.add(interval.conclude(false));
  for (const auto& [key, mesh] : meshes_) {
    for (const auto& [moment, interval] : mesh.intervals) all.add(interval.conclude(has_job_broken));
  }
  return all;
}

}  // namespace oddrank
