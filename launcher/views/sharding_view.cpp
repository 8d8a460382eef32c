#include "launcher/views/sharding_view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>
#include "tracer/log/selection.h"

namespace oddrank {
namespace {

constexpr std::size_t kMostTensors = 9;
constexpr std::size_t kMostCandidates = 32;
constexpr std::size_t kMostAccounts = 6;
constexpr std::size_t kMostPieces = 256;

std::string describe_layout(const event::Layout& layout, const Dictionary& names) {
  std::vector<std::int64_t> shape;
  shape.reserve(layout.axes.size());
  for (const format::Axis& axis : layout.axes) shape.push_back(axis.size);
  return fmt::format("{}[{}] as {}{}{} on {}", *names.name(layout.type), fmt::join(shape, ", "),
                     *names.name(layout.placements), layout.target != 0 ? " -> " : "", *names.name(layout.target),
                     *names.name(layout.mesh));
}

bool is_same_axis(const format::Axis& one, const format::Axis& other) {
  return one.offset == other.offset && one.local_size == other.local_size;
}

}  // namespace

void ShardingCollector::choose(const Key& key, Nanoseconds time, const event::Layout& layout, const Dictionary& names) {
  const Finding* finding = subject_.finding;
  const bool is_divergence =
      finding != nullptr && finding->kind == FindingKind::kShardingDivergence && !finding->locations.empty();
  // On several hosts the finding's time is by another clock, so all that are described alike are candidates.
  const bool is_of_finding =
      is_divergence &&
      (finding->locations.front().time == time ||
       (shardings_.size() < kMostCandidates && finding->locations.front().subject == describe_layout(layout, names)));
  if (!is_of_finding && (is_divergence || shardings_.size() >= kMostTensors)) return;
  // A model's layers are sharded alike, and one of each kind will do.
  if (!kinds_.insert(mix(0, describe_layout(layout, names))).second && !is_of_finding) return;
  const std::string_view name = module_path(*names.name(layout.name));
  const std::string_view module = module_path(*names.name(layout.position.module));
  chosen_[key] = shardings_.size();
  shardings_.push_back({!name.empty()    ? std::string(name)
                        : is_of_finding  ? "The DTensor of the finding"
                        : module.empty() ? "A DTensor"
                                         : fmt::format("A DTensor in {}", module),
                        is_of_finding});
}

void ShardingCollector::add(Rank rank, Nanoseconds time, const event::Layout& layout, const Dictionary& names) {
  if (std::exchange(rank_, rank) != rank) latest_.clear();
  Key& key = latest_[layout.ranks_key];
  key = {layout.ranks_key, layout.moment, key[1] == layout.moment ? key[2] + 1 : 1};
  first_rank_ = first_rank_.value_or(rank);
  if (rank == first_rank_) choose(key, time, layout, names);
  const auto chosen = chosen_.find(key);
  if (chosen == chosen_.end()) return;

  html::Sharding& sharding = shardings_[chosen->second];
  const std::string description = describe_layout(layout, names);
  auto account = std::ranges::find(sharding.accounts, description, &html::Sharding::Account::description);
  if (account == sharding.accounts.end()) {
    // With no finding to say so, another description is most likely of another tensor.
    if (sharding.accounts.size() >= (sharding.is_of_finding ? kMostAccounts : 1)) return;
    account = sharding.accounts.insert(account, {description});
  }
  const bool is_culprit = sharding.is_of_finding && subject_.culprits.contains(rank);
  auto piece = std::ranges::find_if(account->pieces, [&](const html::Sharding::Piece& known) {
    return known.is_culprit == is_culprit && std::ranges::equal(known.axes, layout.axes, is_same_axis);
  });
  account->ranks.push_back(rank);
  if (sharding.is_of_finding && (sharding.accounts.size() > 1 || (layout.flags & claim_flags::kOddShard) != 0))
    disputed_.insert(chosen->second);
  if (piece == account->pieces.end()) {
    if (account->pieces.size() == kMostPieces) return;
    piece = account->pieces.insert(piece, {{}, layout.axes, is_culprit});
  }
  piece->ranks.push_back(rank);
}

std::vector<html::Sharding> ShardingCollector::take() {
  if (!shardings_.empty() && shardings_.front().is_of_finding)
    shardings_ = disputed_.empty() ? std::vector<html::Sharding>{} : std::vector{shardings_[*disputed_.begin()]};
  for (html::Sharding& sharding : shardings_) {
    // What is drawn last lies on top.
    for (html::Sharding::Account& account : sharding.accounts) {
      std::ranges::sort(account.pieces, {},
                        [](const auto& piece) { return std::pair(piece.is_culprit, std::ranges::min(piece.ranks)); });
    }
  }
  return std::move(shardings_);
}

}  // namespace oddrank
