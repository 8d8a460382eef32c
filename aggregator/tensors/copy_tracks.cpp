#include "aggregator/tensors/copy_tracks.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace oddrank {
namespace {

std::string_view module_of(std::string_view parameter) { return parameter.substr(0, parameter.rfind('.')); }

// The gradient's hash, or 0 if it is unknown or all zeros.
std::uint64_t gradient_of(const Copy& copy) {
  return copy.tensor->gradient && copy.tensor->gradient->norm != 0 ? copy.tensor->gradient->hash : 0;
}

// A tensor that is filled with a constant has a round number for its mean magnitude.
bool looks_random(const ReplicaClaim::Tensor& tensor) {
  constexpr std::uint64_t kFewestElements = 16;
  if (tensor.training.elements < kFewestElements) return false;
  const double thousandths = 1000 * tensor.values->norm / static_cast<double>(tensor.training.elements);
  return thousandths > 0.5 && std::abs(thousandths - std::round(thousandths)) > 1e-3;
}

bool is_looked_up(const ReplicaClaim::Tensor& tensor) {
  return (tensor.training.flags & format::Training::kIsLookedUp) != 0;
}

// With one seed, tensors of one shape that come after equally many elements would be equal.
bool have_other_seeds(const ReplicaClaim& one, const ReplicaClaim& other) {
  std::array<std::uint64_t, 2> drawn{};
  for (std::size_t index = 0; index < std::min(one.tensors.size(), other.tensors.size()); ++index) {
    const ReplicaClaim::Tensor& own = one.tensors[index];
    const ReplicaClaim::Tensor& theirs = other.tensors[index];
    if (drawn[0] == drawn[1] && own.training.shape == theirs.training.shape && own.values && theirs.values &&
        own.values->hash != theirs.values->hash)
      return true;
    drawn = {drawn[0] + own.training.elements, drawn[1] + theirs.training.elements};
  }
  return false;
}

}  // namespace

std::optional<Partition<Copy>> sort_copies(const Copies& copies) {
  // Adding a rank's own perturbation and taking it off again, as some optimizers do, leaves this much.
  constexpr double kSampledRounding = 1e-6;
  const ReplicaClaim& claim = *copies.front().claim;
  // DistributedDataParallel's ranks get the same bits to step with. Others compute their gradients themselves.
  const bool is_computed = claim.record.bond != Bond::kDataParallel && claim.record.bond != Bond::kResult;
  const double rounding = claim.has(claim_flags::kOnDevice) && is_computed ? kDeviceRounding
                          : claim.has(claim_flags::kSampled)               ? kSampledRounding
                                                                           : 0;
  return partition_by(copies, [&](const Copy& one, const Copy& other) {
    return are_replicas(*one.tensor->values, *other.tensor->values, rounding);
  });
}

// Stages, experts and shards begin equal whenever their ranks share a seed, and then part by design.
bool CopyTracks::Kinship::makes_copies(const Ranks& ranks, const Parallelism& parallelism) const {
  if (is_proved() || is_deliberate) return true;
  if (!has_begun_equal || parallelism.routes_tokens || parallelism.has_stages_among(ranks)) return false;
  return !parallelism.shares_activations || !may_share_seed || parallelism.declares_shards;
}

void CopyTracks::Track::observe(const Copies& copies) {
  const ReplicaClaim& claim = *copies.front().claim;
  const bool is_after = claim.has(claim_flags::kAfterStep);
  if (is_local_by_design || (is_confirmed && fault->is_declared) || (is_after && is_mended_after_steps)) return;
  has_local_steps |= std::ranges::any_of(
      copies, [](const Copy& copy) { return copy.claim->has(claim_flags::kLocalStep | claim_flags::kOutsideReducer); });
  is_declared &= claim.record.bond != Bond::kNone && !has_local_steps;
  // On a device, rounding may add up over the many steps between two samples.
  is_declared &=
      !(claim.record.bond == Bond::kReplicate && claim.has(claim_flags::kSampled) && claim.has(claim_flags::kOnDevice));
  if (std::optional<Partition<Copy>> sorted = sort_copies(copies)) {
    if (!fault) fault = {std::move(*sorted), last_equal, is_declared};
    is_confirmed |= !is_after;
    return;
  }
  const std::uint64_t gradient = gradient_of(copies.front());
  const auto is_alike = [&](const Copy& copy) { return gradient_of(copy) == gradient; };
  if (gradient != 0 && std::ranges::all_of(copies, is_alike) &&
      std::exchange(kinship.last_gradient, gradient) != gradient)
    kinship.steps_alike = std::min(kinship.steps_alike + 1, 2);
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

// Parameters are kin if their whole module began equal. A tied embedding may be in another module on each rank.
void CopyTracks::learn_beginnings(const Claims& claims) {
  const auto is_new = [&](const ReplicaPtr& claim) {
    return std::ranges::any_of(claim->tensors, [&](const ReplicaClaim::Tensor& tensor) {
      return tensor.values && !kin_.contains({claim->rank, *tensor.name});
    });
  };
  if (std::ranges::none_of(claims, is_new)) return;
  std::map<std::pair<Rank, std::string_view>, std::uint64_t> modules;
  std::map<std::pair<Rank, std::uint64_t>, int> holders;
  std::set<std::uint64_t> tables;
  for (const ReplicaPtr& claim : claims) {
    for (const ReplicaClaim::Tensor& tensor : claim->tensors) {
      if (!tensor.values) continue;
      modules[{claim->rank, module_of(*tensor.name)}] += tensor.values->hash;
      ++holders[{claim->rank, tensor.values->hash}];
      if (is_looked_up(tensor) && looks_random(tensor)) tables.insert(tensor.values->hash);
    }
  }
  for (const ReplicaPtr& claim : claims) {
    for (const ReplicaClaim::Tensor& tensor : claim->tensors) {
      if (!tensor.values) continue;
      const std::uint64_t hash = tensor.values->hash;
      const bool is_table = tables.contains(hash) && holders.at({claim->rank, hash}) == 1;
      kin_.try_emplace(
          {claim->rank, *tensor.name},
          Kin{is_table ? Key{"", hash} : Key{*tensor.name, modules.at({claim->rank, module_of(*tensor.name)})}});
    }
  }
}

CopyTracks::Kinship CopyTracks::judge_beginning(const Copies& copies) {
  const Copy& first = copies.front();
  const auto is_used_otherwise = [&](const Copy& copy) {
    return is_looked_up(*copy.tensor) != is_looked_up(*first.tensor);
  };
  const bool may_share_seed = !have_other_seeds(*first.claim, *copies.back().claim);
  return {true, may_share_seed,
          looks_random(*first.tensor) && (!may_share_seed || std::ranges::any_of(copies, is_used_otherwise))};
}

// Among ranks that began alike, those whose gradients come out equal may be the true copies.
void CopyTracks::learn_behaviour(const Copies& copies) {
  std::map<std::uint64_t, Copies> alike;
  for (const Copy& copy : copies) {
    if (gradient_of(copy) != 0) alike[mix(copy.tensor->values->hash, gradient_of(copy))].push_back(copy);
  }
  for (const auto& [hash, some] : alike) {
    if (some.size() < 2 || some.size() == copies.size()) continue;
    for (const Copy& copy : some) {
      std::optional<Key>& key = kin_.at({copy.rank, *copy.tensor->name}).by_behaviour;
      if (!key) key = {*copy.tensor->name, hash};
    }
  }
}

void CopyTracks::add(const Claims& claims) {
  const bool is_plain = claims.front()->record.bond == Bond::kNone;
  last_step_ = claims.front()->step;
  first_step_ = std::min(first_step_, last_step_);
  if (is_plain) learn_beginnings(claims);
  const auto sort_by = [&](auto key_of) {
    std::map<Key, Copies> peers;
    for (const ReplicaPtr& claim : claims) {
      for (const ReplicaClaim::Tensor& tensor : claim->tensors) {
        const std::optional<Key> key = tensor.values ? key_of(claim->rank, *tensor.name) : std::nullopt;
        if (key) peers[*key].push_back({claim->rank, claim, &tensor});
      }
    }
    std::erase_if(peers, [](const auto& entry) { return entry.second.size() < 2; });
    return peers;
  };
  const auto by_beginning = [&](Rank rank, std::string_view name) {
    return std::optional(is_plain ? kin_.at({rank, name}).by_beginning : Key{name, 0});
  };
  for (const auto& [key, copies] : sort_by(by_beginning)) {
    const auto [track, is_new] = tracks_.try_emplace(key);
    if (is_plain && is_new) track->second.kinship = judge_beginning(copies);
    if (is_plain) learn_behaviour(copies);
    track->second.observe(copies);
  }
  if (!is_plain) return;
  const auto by_behaviour = [&](Rank rank, std::string_view name) { return kin_.at({rank, name}).by_behaviour; };
  for (const auto& [key, copies] : sort_by(by_behaviour)) tracks_[key].observe(copies);
}

void CopyTracks::add_to(Rounds& rounds) const {
  for (const auto& [key, track] : tracks_) {
    if (track.kinship.has_begun_equal) rounds.add(key.first, first_step_, last_step_);
  }
}

std::vector<ReplicaFault> CopyTracks::faults(const Parallelism& parallelism, bool is_running) const {
  // Local SGD averages its copies at least this often.
  constexpr std::uint32_t kLongestRound = 1000;
  std::vector<ReplicaFault> all;
  for (const auto& [key, track] : tracks_) {
    if (!track.fault) continue;
    const ReplicaClaim& claim = *track.fault->usual().claim;
    Ranks ranks;
    for (const Copies& side : track.fault->sides) std::ranges::copy(ranks_among(side), std::back_inserter(ranks));
    const bool is_local = !track.kinship.is_proved() || track.has_local_steps;
    // Samples may always miss the steps in which local SGD's copies are equal, and show too little of plain parameters.
    const bool is_sampled = claim.has(claim_flags::kSampled);
    const bool may_be_averaged = (is_sampled && parallelism.averages_by_hand) ||
                                 (is_running && is_local && last_step_ - claim.step < kLongestRound);
    // What a wrapper leaves apart is meant to differ, unless the program keeps it equal by hand or divides its model.
    const bool needs_proof = is_sampled || (claim.has(claim_flags::kOutsideReducer) && !parallelism.divides_model());
    const bool are_copies = claim.record.bond != Bond::kNone ||
                            (needs_proof ? track.kinship.is_proved() : track.kinship.makes_copies(ranks, parallelism));
    if (track.fault->is_declared || (track.is_confirmed && are_copies && !may_be_averaged)) all.push_back(*track.fault);
  }
  return all;
}

}  // namespace oddrank
