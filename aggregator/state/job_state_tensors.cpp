// The part of JobState that takes in operators, fingerprints, and what ranks claim of their tensors.
#include <utility>

#include "aggregator/state/job_state.h"

namespace oddrank {

Place JobState::place_of(Rank rank, Nanoseconds time, SiteId site, const format::Position& position) const {
  const Dictionary& dictionary = this->rank(rank).dictionary;
  return {rank, time, dictionary.site(site), dictionary.name(position.module), position.step, position.phase};
}

void JobState::on(Rank rank, Nanoseconds time, event::Enter&& scope) {
  retired_.operators += scope.kind == ScopeKind::kOperator ? 1 : 0;
  has_steps_ |= scope.kind == ScopeKind::kOptimizer || scope.kind == ScopeKind::kRegion;
  state(rank).has_values |= scope.has_values != 0;
  if (scope.has_values == 0 || scope.kind == ScopeKind::kDistributedOperator) return;
  const Place place = place_of(rank, time, scope.site, scope.position);
  state(rank).nan_tracker.add(place, std::move(scope), state(rank).dictionary);
}

void JobState::on(Rank rank, Nanoseconds /*time*/, event::Leave&& scope) {
  state(rank).nan_tracker.add(std::move(scope));
}

// A fingerprint that both an operator and a claim wait for goes to both.
void JobState::on(Rank rank, Nanoseconds /*time*/, event::Fingerprint fingerprint) {
  if ((fingerprint.ticket & ticket_flags::kForOperator) != 0) state(rank).nan_tracker.add(fingerprint);
  if ((fingerprint.ticket & ticket_flags::kForClaim) != 0) state(rank).claims.add(fingerprint);
}

void JobState::on(Rank rank, Nanoseconds time, event::Layout&& layout) {
  RankState& own = state(rank);
  const auto name = [&](NameId id) { return own.dictionary.name(id); };
  const auto claim = std::make_shared<LayoutClaim>(
      LayoutClaim{place_of(rank, time, layout.site, layout.position), layout, name(layout.name), name(layout.type),
                  name(layout.mesh), name(layout.placements), name(layout.target)});
  if (layout.members < 2) return;
  // It is paired at once, because a device that hangs would never deliver its values.
  own.claims.hold({{layout.ticket, &claim->values}}, [claim] {});
  tensors_->layouts.add(claim);
}

void JobState::on(Rank rank, Nanoseconds time, event::Replicas&& replicas) {
  RankState& own = state(rank);
  const auto claim = std::make_shared<ReplicaClaim>(
      ReplicaClaim{place_of(rank, time, replicas.site, replicas.position), replicas, {}, std::move(replicas.settings)});
  if (replicas.bond == Bond::kResult) {
    claim->call = std::exchange(own.threads[replicas.thread].last_collective, nullptr);
    if (!claim->call || (claim->call->op != Op::kAllReduce && claim->call->op != Op::kBroadcast)) return;
    claim->source = replicas.site != 0 ? claim->site : nullptr;
    claim->site = claim->call->site;
    claim->record.moment = claim->call->sequence;
    claim->record.members = static_cast<std::uint32_t>(claim->call->group->size());
  }
  tensors_->parallelism.shares_activations |= claim->has(claim_flags::kSharesActivations);
  tensors_->parallelism.declares_shards |= replicas.bond == Bond::kShard;
  tensors_->parallelism.averages_by_hand |= replicas.bond == Bond::kAveraged;
  claim->tensors.reserve(replicas.tensors.size());
  ClaimInbox::Wanted wanted;
  for (const format::Replica& replica : replicas.tensors) {
    ReplicaClaim::Tensor& tensor = claim->tensors.emplace_back(
        ReplicaClaim::Tensor{.name = own.dictionary.name(replica.name),
                             .lacks_gradient = replica.gradient_ticket == format::Replica::kNoGradient});
    wanted.insert(wanted.end(), {{replica.ticket, &tensor.values}, {replica.gradient_ticket, &tensor.gradient}});
    if (replicas.training.empty()) continue;
    tensor.training = replicas.training[claim->tensors.size() - 1];
    wanted.emplace_back(tensor.training.raw_gradient_ticket, &tensor.raw_gradient);
  }
  const bool is_of_settings = replicas.bond == Bond::kSettings || replicas.bond == Bond::kBatch;
  if (claim->record.members > 1 && (!wanted.empty() || is_of_settings))
    own.claims.hold(wanted, [claim, &matcher = tensors_->replicas] { matcher.add(claim); });
}

void JobState::on(Rank rank, Nanoseconds time, event::Hazard&& hazard) {
  constexpr std::size_t kMostHazards = 16;
  RankState& own = state(rank);
  if (own.hazards.size() == kMostHazards) return;
  own.hazards.push_back({place_of(rank, time, hazard.site, hazard.position), hazard.kind, hazard.op,
                         own.dictionary.site(hazard.call_site), std::move(hazard.text)});
}

}  // namespace oddrank
