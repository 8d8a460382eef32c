#include "aggregator/tensors/gradient_tracks.h"

#include <algorithm>
#include <numeric>

#include "aggregator/matching/majority.h"

namespace oddrank {
namespace {

using Kind = GradientFault::Kind;

// Sixteen-bit floats keep a norm to about this share.
constexpr double kPrecision = 0.01;

bool has_gradients(const ReplicaClaim::Tensor& tensor) {
  const auto is_usable = [](const Values& values) { return values && values->is_finite() && values->norm > 0; };
  return is_usable(tensor.gradient) && is_usable(tensor.raw_gradient);
}

bool agree_on(const Copies& copies, Values ReplicaClaim::Tensor::*part) {
  const Values& first = copies.front().tensor->*part;
  return std::ranges::all_of(copies, [&](const Copy& copy) {
    return first && copy.tensor->*part && (copy.tensor->*part)->hash == first->hash;
  });
}

bool is_near(double value, double wanted) { return std::abs(value - wanted) <= kPrecision * wanted; }

// A gradient that was whole on each rank has been multiplied by their number, or one has outgrown the sum of its parts.
bool is_summed_again(const Copies& copies) {
  const Copy& first = copies.front();
  if (!agree_on(copies, &ReplicaClaim::Tensor::raw_gradient)) {
    const double parts = std::accumulate(copies.begin(), copies.end(), 0.0, [](double sum, const Copy& copy) {
      return sum + copy.tensor->raw_gradient->norm;
    });
    return (first.tensor->training.flags & format::Training::kIsSummedTwice) != 0 &&
           first.tensor->gradient->norm > (1 + kPrecision) * parts;
  }
  // Where ranks that happen to have the same batch sum all their gradients, each is summed only once.
  const auto is_untouched = [](const ReplicaClaim::Tensor& tensor) {
    return has_gradients(tensor) && tensor.gradient->hash == tensor.raw_gradient->hash;
  };
  return is_near(growth_of(*first.tensor), static_cast<double>(copies.size())) &&
         (first.claim->record.bond != Bond::kNone || std::ranges::any_of(first.claim->tensors, is_untouched));
}

// One of the rank's tensors, if all have been scaled by one factor. Clipping by value or adding noise would not do so.
const ReplicaClaim::Tensor* scaled_as_one(const ReplicaClaim& claim) {
  const ReplicaClaim::Tensor* first = nullptr;
  int count = 0;
  for (const ReplicaClaim::Tensor& tensor : claim.tensors) {
    if (!has_gradients(tensor)) continue;
    if (count++ == 0) first = &tensor;
    if (!is_near(growth_of(tensor), growth_of(*first))) return nullptr;
  }
  return count >= 2 ? first : nullptr;
}

}  // namespace

// A gradient that is the same in every step may be equal on all ranks by its nature.
void GradientTracks::note(Kind kind, const Copies& copies) {
  const std::string_view name = kind != Kind::kScaledUnequally ? *copies.front().tensor->name : std::string_view();
  GradientFault& fault = faults_.try_emplace({kind, name}, GradientFault{kind, copies}).first->second;
  const std::uint64_t gradient = copies.front().tensor->raw_gradient->hash;
  fault.steps += std::exchange(fault.last_gradient, gradient) != gradient ? 1 : 0;
}

// The copies have one name, and equal gradients.
void GradientTracks::compare_reduced(const Copies& copies) {
  const std::string_view name = *copies.front().tensor->name;
  if (agree_on(copies, &ReplicaClaim::Tensor::values)) once_equal_.insert(name);
  if (!copies.front().claim->has(claim_flags::kReducedLate)) return;
  if (is_summed_again(copies)) note(Kind::kSummedAgain, copies);
  if (copies.front().claim->record.bond == Bond::kNone && copies.front().tensor->values &&
      !once_equal_.contains(name) && !agree_on(copies, &ReplicaClaim::Tensor::raw_gradient))
    note(Kind::kAcrossOtherWeights, copies);
}

void GradientTracks::compare_scales(const Claims& claims) {
  Copies copies;
  for (const ReplicaPtr& claim : claims) {
    if (const ReplicaClaim::Tensor* tensor = scaled_as_one(*claim)) copies.push_back({claim->rank, claim, tensor});
  }
  if (copies.size() < 2) return;
  const auto [least, most] = std::ranges::minmax(copies, {}, [](const Copy& copy) { return growth_of(*copy.tensor); });
  if (growth_of(*most.tensor) > (1 + 2 * kPrecision) * growth_of(*least.tensor)) note(Kind::kScaledUnequally, copies);
}

void GradientTracks::add(const Claims& claims) {
  const ReplicaClaim& first = *claims.front();
  if (!first.has(claim_flags::kHasTraining) || first.has(claim_flags::kAfterStep)) return;
  if (first.record.bond == Bond::kShard || first.record.bond == Bond::kNone) compare_scales(claims);
  if (first.record.bond == Bond::kShard) return;
  std::map<std::pair<std::string_view, std::uint64_t>, Copies> alike;
  for (const ReplicaPtr& claim : claims) {
    for (const ReplicaClaim::Tensor& tensor : claim->tensors) {
      if (has_gradients(tensor)) alike[{*tensor.name, tensor.gradient->hash}].push_back({claim->rank, claim, &tensor});
    }
  }
  for (const auto& [key, copies] : alike) {
    if (copies.size() > 1) compare_reduced(copies);
  }
}

std::optional<GradientFault> GradientTracks::fault(const Parallelism& parallelism) const {
  const GradientFault* first = nullptr;
  const auto order = [](const GradientFault& fault) {
    const Copy& copy = fault.copies.front();
    return std::tuple(copy.claim->step, fault.kind, copy.tensor - copy.claim->tensors.data());
  };
  for (const auto& [key, fault] : faults_) {
    // Plain parameters are shards only where ranks work on one layer together. Stages and experts are whole.
    const bool are_shards = fault.copies.front().claim->record.bond == Bond::kShard ||
                            (parallelism.shares_activations && !parallelism.routes_tokens &&
                             !parallelism.has_stages_among(ranks_among(fault.copies)));
    if (fault.steps < 2 || (fault.kind == Kind::kScaledUnequally && !are_shards)) continue;
    if (first == nullptr || order(fault) < order(*first)) first = &fault;
  }
  return first != nullptr ? std::optional(*first) : std::nullopt;
}

}  // namespace oddrank
