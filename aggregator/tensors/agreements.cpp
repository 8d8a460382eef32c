#include "aggregator/tensors/agreements.h"

#include <algorithm>

namespace oddrank {

void SettingsWatch::add(const Claims& claims) {
  is_local_ |= std::ranges::any_of(claims, [](const ReplicaPtr& claim) { return claim->has(claim_flags::kLocalStep); });
  if (first_) return;
  first_ = partition_by(
      claims, [](const ReplicaClaim& one, const ReplicaClaim& other) { return one.settings == other.settings; });
  if (first_) ranks_ = ranks_among(claims);
}

// Names that only differ may well be of tensors that belong together, such as "layer0" and "layer1".
std::optional<NameFault> compare_names(const Claims& claims) {
  constexpr auto kName = &ReplicaClaim::Tensor::name;
  auto sorted = partition_by(claims, [&](const ReplicaClaim& one, const ReplicaClaim& other) {
    return std::ranges::equal(one.tensors, other.tensors, {}, kName, kName);
  });
  if (!sorted) return std::nullopt;
  const auto& odd = sorted->sides.front().front()->tensors;
  const auto& usual = sorted->sides.back().front()->tensors;
  for (std::size_t index = 0; index < std::min(odd.size(), usual.size()); ++index) {
    if (odd[index].name != usual[index].name && std::ranges::count(usual, odd[index].name, kName) != 0)
      return NameFault{std::move(*sorted), index};
  }
  return std::nullopt;
}

void BatchWatch::add(const Claims& claims) {
  if (has_differed_ || claims.size() != claims.front()->record.members) return;
  std::set<std::pair<std::uint64_t, std::string_view>> inputs;
  for (const ReplicaPtr& claim : claims) {
    std::uint64_t hash = 0;
    for (const ReplicaClaim::Tensor& tensor : claim->tensors) {
      if (!tensor.values) return;
      hash = mix(hash, tensor.values->hash);
    }
    inputs.emplace(hash, claim->settings);
  }
  has_differed_ = inputs.size() > 1;
  // These are operands of the first layer and of the loss, which can only show that the batches differ.
  if (claims.front()->has(claim_flags::kAfterStep)) return;
  if (first_.empty()) first_ = claims;
  if (batches_.size() < kFewestBatches) batches_.insert(inputs.begin()->first);
}

void SourceWatch::add(const Claims& claims) {
  constexpr std::size_t kLongestRun = 64;
  const ReplicaClaim& first = *claims.front();
  const auto is_known = [&](const ReplicaPtr& claim) { return claim->source != nullptr && claim->site == first.site; };
  if (!fault_.empty()) return;
  const bool is_usable = first.call->reduces() && std::ranges::all_of(claims, is_known);
  if (!is_usable || first_.empty() || first_.front()->site != first.site || calls_ == kLongestRun) {
    first_.clear();
    sources_.clear();
    calls_ = 0;
  }
  if (!is_usable || std::ranges::count(claims, first.source, &ReplicaClaim::source) == std::ssize(claims)) return;
  if (calls_++ == 0) first_ = claims;
  for (const ReplicaPtr& claim : claims) sources_[claim->rank].insert(claim->source);
  const auto has_all = [&](const auto& entry) {
    return entry.second.size() == calls_ && entry.second == sources_.begin()->second;
  };
  if (std::ranges::all_of(sources_, has_all)) fault_ = first_;
}

}  // namespace oddrank
