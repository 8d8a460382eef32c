#include "aggregator/tensors/replica_matcher.h"

#include <algorithm>

namespace oddrank {
namespace {

// The limit is for each member. Claims stay unanswered by ranks that are not recorded, or that have run out of data
// under DistributedDataParallel's Join.
constexpr std::size_t kMaxPendingTensors = 1U << 14;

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

void ReplicaMatcher::Series::resolve_oldest() {
  auto oldest = pending.extract(pending.begin());
  Claims& claims = oldest.mapped();
  resolved = oldest.key();
  for (const ReplicaPtr& claim : claims) pending_tensors -= claim->tensors.size() + 1;
  std::ranges::sort(claims, {}, &Place::rank);
  switch (claims.front()->record.bond) {
    case Bond::kResult: compare_results(claims); return sources.add(claims);
    case Bond::kSettings: return settings.add(claims);
    case Bond::kNames: return void(names = names ? names : compare_names(claims));
    case Bond::kBatch: return batches.add(claims);
    case Bond::kShard: return gradients.add(claims);
    default: copies.add(claims); return gradients.add(claims);
  }
}

void ReplicaMatcher::add(const ReplicaPtr& claim) {
  const format::Replicas& record = claim->record;
  Series& series =
      series_[{claim->call ? claim->call->group : nullptr, mix(record.key, static_cast<std::uint64_t>(record.bond))}];
  const std::pair moment(record.moment, claim->has(claim_flags::kAfterStep));
  // Results may be read in any order, and have no history to keep in order.
  if (!claim->call && series.resolved && moment <= *series.resolved) return;
  Claims& claims = series.pending[moment];
  claims.push_back(claim);
  series.pending_tensors += claim->tensors.size() + 1;
  if (claims.size() == record.members) {
    while (series.pending.contains(moment)) series.resolve_oldest();
  }
  while (series.pending_tensors > kMaxPendingTensors * record.members) series.resolve_oldest();
}

TensorFaults ReplicaMatcher::faults(const Parallelism& parallelism, bool is_running) const {
  TensorFaults all;
  std::set<const std::string*> parted;
  const auto consider = [&](const ReplicaFault& fault) {
    if (!all.replicas || comes_before(fault, *all.replicas)) all.replicas = fault;
  };
  // Federated averaging and meta-learning make a new optimizer for each round of local steps.
  Rounds rounds;
  if (parallelism.averages_by_hand) {
    for (const auto& [key, series] : series_) series.copies.add_to(rounds);
  }
  const auto gather = [&](const Series& series) {
    if (series.first_result) consider(*series.first_result);
    for (const ReplicaFault& fault : series.copies.faults(parallelism, is_running)) {
      if (fault.usual().claim->record.bond == Bond::kNone && rounds.has_several(*fault.usual().tensor->name)) continue;
      consider(fault);
      parted.insert(fault.usual().tensor->name);
    }
    if (!all.gradient) all.gradient = series.gradients.fault(parallelism);
    // The stages of a pipeline may have parameters of the same names.
    if (!all.settings && !series.settings.is_among_stages(parallelism)) all.settings = series.settings.fault();
    if (!all.names) all.names = series.names;
    // Ranks that divide one model among them need the same batch.
    if (all.equal_batches.empty() && !parallelism.divides_model()) all.equal_batches = series.batches.fault();
    if (all.swapped_results.empty()) all.swapped_results = series.sources.fault();
  };
  for (const auto& [key, series] : series_) {
    // Until the job is over, the ranks that have yet to make a claim may still change who is in the minority.
    if (series.pending.empty() || is_running) {
      gather(series);
      continue;
    }
    Series rest = series;
    while (!rest.pending.empty()) rest.resolve_oldest();
    gather(rest);
  }
  if (all.replicas && !all.replicas->odd().claim->call) all.replicas->others = parted.size() - 1;
  return all;
}

}  // namespace oddrank
