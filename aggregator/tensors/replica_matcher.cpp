#include "aggregator/tensors/replica_matcher.h"

#include <algorithm>

namespace oddrank {
namespace {

// The limit is for each member. Claims stay unanswered by ranks that are not recorded, or that have run out of data
// under DistributedDataParallel's Join.
constexpr std::size_t kMaxPendingTensors = 1U << 14;

std::string_view module_of(std::string_view parameter) { return parameter.substr(0, parameter.rfind('.')); }

std::optional<Partition<Copy>> sort_copies(const Copies& copies) {
  const ReplicaClaim& claim = *copies.front().claim;
  // DistributedDataParallel's ranks get the same bits to step with. Others compute their gradients themselves.
  const bool allows_rounding = claim.has(claim_flags::kOnDevice) && claim.record.bond != Bond::kDataParallel &&
                               claim.record.bond != Bond::kResult;
  return partition_by(copies, [&](const Copy& one, const Copy& other) {
    return are_replicas(*one.tensor->values, *other.tensor->values, allows_rounding);
  });
}

bool comes_before(const ReplicaFault& one, const ReplicaFault& other) {
  const auto order = [](const ReplicaFault& fault) {
    const Copy& usual = fault.usual();
    return std::tuple(!fault.is_declared, usual.claim->step, !usual.claim->call,
                      usual.claim->has(claim_flags::kAfterStep), usual.claim->record.moment,
                      usual.tensor - usual.claim->tensors.data(), usual.claim->time);
  };
  return order(one) < order(other);
}

}  // namespace

void ReplicaMatcher::Track::observe(const Copies& copies) {
  const ReplicaClaim& claim = *copies.front().claim;
  const bool is_after = claim.has(claim_flags::kAfterStep);
  if (is_local_by_design || (is_confirmed && fault->is_declared) || (is_after && is_mended_after_steps)) return;
  is_declared &= claim.record.bond != Bond::kNone && std::ranges::none_of(copies, [](const Copy& copy) {
                   return copy.claim->has(claim_flags::kLocalStep);
                 });
  if (std::optional<Partition<Copy>> sorted = sort_copies(copies)) {
    if (!fault) fault = {std::move(*sorted), last_equal, is_declared};
    is_confirmed |= !is_after;
    return;
  }
  // A rank that has run out of data under Join, or has left out this step, is absent and not equal.
  const auto is_present = [&](const Copy& copy) {
    return std::ranges::binary_search(copies, copy.rank, {}, &Copy::rank);
  };
  if (fault && !(is_present(fault->odd()) && is_present(fault->usual()))) return;
  if (fault) (is_confirmed ? is_local_by_design : is_mended_after_steps) = true;
  fault.reset();
  is_confirmed = false;
  std::erase_if(last_equal, is_present);
  last_equal.insert(last_equal.end(), copies.begin(), copies.end());
}

void ReplicaMatcher::Series::compare_results(const Claims& claims) {
  for (std::size_t index = 0; index < claims.front()->tensors.size() && !first_result; ++index) {
    Copies copies;
    for (const ReplicaPtr& claim : claims) {
      const bool is_like_first =
          claim->call->op == claims.front()->call->op && claim->call->operands == claims.front()->call->operands;
      if (is_like_first && index < claim->tensors.size() && claim->tensors[index].values)
        copies.push_back({claim->rank, claim, &claim->tensors[index]});
    }
    if (std::optional<Partition<Copy>> sorted = copies.empty() ? std::nullopt : sort_copies(copies))
      first_result = {std::move(*sorted), {}, true};
  }
}

void ReplicaMatcher::Series::compare_parameters(const Claims& claims) {
  std::map<std::pair<std::string_view, std::uint64_t>, Copies> peers;
  for (const ReplicaPtr& claim : claims) {
    const bool is_plain = claim->record.bond == Bond::kNone;
    std::map<std::pair<Rank, std::string_view>, std::uint64_t> now;
    for (const ReplicaClaim::Tensor& tensor : claim->tensors) {
      if (!is_plain || !tensor.values || beginnings.contains({claim->rank, module_of(*tensor.name)})) continue;
      now[{claim->rank, module_of(*tensor.name)}] += tensor.values->hash;
    }
    beginnings.merge(now);
    for (const ReplicaClaim::Tensor& tensor : claim->tensors) {
      if (!tensor.values) continue;
      peers[{*tensor.name, is_plain ? beginnings.at({claim->rank, module_of(*tensor.name)}) : 0}].push_back(
          {claim->rank, claim, &tensor});
    }
  }
  for (const auto& [key, copies] : peers) {
    if (copies.size() > 1) tracks[key].observe(copies);
  }
}

void ReplicaMatcher::Series::resolve_oldest() {
  auto oldest = pending.extract(pending.begin());
  Claims& claims = oldest.mapped();
  resolved = oldest.key();
  for (const ReplicaPtr& claim : claims) pending_tensors -= claim->tensors.size();
  std::ranges::sort(claims, {}, &Place::rank);
  claims.front()->call ? compare_results(claims) : compare_parameters(claims);
}

void ReplicaMatcher::add(const ReplicaPtr& claim) {
  const format::Replicas& record = claim->record;
  Series& series = series_[{claim->call ? claim->call->group : nullptr, record.key}];
  const std::pair moment(record.moment, claim->has(claim_flags::kAfterStep));
  // Results may be read in any order, and have no history to keep in order.
  if (!claim->call && series.resolved && moment <= *series.resolved) return;
  Claims& claims = series.pending[moment];
  claims.push_back(claim);
  series.pending_tensors += claim->tensors.size();
  if (claims.size() == record.members) {
    while (series.pending.contains(moment)) series.resolve_oldest();
  }
  while (series.pending_tensors > kMaxPendingTensors * record.members) series.resolve_oldest();
}

std::optional<ReplicaFault> ReplicaMatcher::fault(bool with_undeclared) const {
  std::optional<ReplicaFault> first;
  std::size_t count = 0;
  const auto consider = [&](const ReplicaFault& fault) {
    if (!first || comes_before(fault, *first)) first = fault;
  };
  for (auto [key, series] : series_) {
    while (!series.pending.empty()) series.resolve_oldest();
    if (series.first_result) consider(*series.first_result);
    for (const auto& [name, track] : series.tracks) {
      if (!track.fault) continue;
      const bool is_expert = name.first.find("expert") != std::string_view::npos;
      const bool is_plain = track.fault->usual().claim->record.bond == Bond::kNone;
      if (!track.fault->is_declared && (!track.is_confirmed || (is_plain && (!with_undeclared || is_expert)))) continue;
      consider(*track.fault);
      ++count;
    }
  }
  if (first && !first->odd().claim->call) first->others = count - 1;
  return first;
}

}  // namespace oddrank
