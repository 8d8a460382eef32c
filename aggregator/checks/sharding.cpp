// Ranks that disagree on a DTensor, or whose shards do not make it up.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kDrawnRanks = 8;

std::string shape_of(const LayoutClaim& claim, std::int64_t format::Axis::*size) {
  std::vector<std::int64_t> sizes;
  sizes.reserve(claim.record.axes.size());
  for (const format::Axis& axis : claim.record.axes) sizes.push_back(axis.*size);
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

std::string layout_value_of(LayoutAspect aspect, const LayoutClaim& claim) {
  switch (aspect) {
    case LayoutAspect::kMesh: return *claim.mesh;
    case LayoutAspect::kPlacements: return *claim.placements;
    case LayoutAspect::kType: return *claim.type;
    case LayoutAspect::kShape: return shape_of(claim, &format::Axis::size);
    default: return *claim.placements + " -> " + *claim.target;
  }
}

// "|####........| 0:2", with a mark for what reaches beyond the end.
std::string draw_axis(const format::Axis& axis) {
  constexpr int kCells = 12;
  if (axis.offset < 0 || axis.size <= 0 || axis.local_size < 0)
    return fmt::format("|{:?<{}}| {:<9}", "", kCells, axis.local_size);
  const double scale = kCells / static_cast<double>(axis.size);
  const double end = static_cast<double>(axis.offset) + static_cast<double>(axis.local_size);
  std::string cells;
  for (int cell = 0; cell < kCells; ++cell)
    cells += cell + 1 > static_cast<double>(axis.offset) * scale + 0.5 && cell < end * scale - 0.49 ? '#' : '.';
  return fmt::format("|{}{} {:<9}", cells, end > static_cast<double>(axis.size) ? '>' : '|',
                     fmt::format("{}:{:.0f}", axis.offset, end));
}

void draw_shards(const LayoutFault& fault, Finding& finding) {
  std::vector<LayoutPtr> shown;
  for (const std::vector<LayoutPtr>& side : fault.sides) {
    const std::size_t room = &side == &fault.sides.back() ? kDrawnRanks : kDrawnRanks / 2;
    for (std::size_t index = 0; index < side.size() && shown.size() < room; ++index) shown.push_back(side[index]);
  }
  const auto holds_all = [](const LayoutPtr& claim) {
    return std::ranges::all_of(claim->record.axes,
                               [](const format::Axis& axis) { return axis.local_size == axis.size; });
  };
  if (std::ranges::all_of(shown, holds_all)) return;
  std::ranges::sort(shown, {}, &Place::rank);
  finding.details.emplace_back("Who holds what, along each dimension:");
  for (const LayoutPtr& claim : shown) {
    std::string line = fmt::format("  rank {:<{}}  ", claim->rank, fmt::formatted_size("{}", shown.back()->rank));
    for (const format::Axis& axis : claim->record.axes) line += draw_axis(axis);
    finding.details.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace

std::optional<TimedFinding> find_sharding_divergence(const Evidence& evidence, bool has_job_broken) {
  const std::optional<LayoutFault> fault = evidence.job.layouts().faults(has_job_broken).in_layout;
  if (!fault) return std::nullopt;
  const LayoutClaim& odd = *fault->sides.front().front();
  const LayoutClaim& usual = *fault->sides.back().front();
  Finding finding{.kind = FindingKind::kShardingDivergence, .culprits = fault->culprits};
  place_in_model(finding, odd);
  if (!odd.name->empty()) name_parameter(finding, *odd.name);
  const std::string tensor = finding.tensor.value_or(fmt::format("the DTensor at {}", name_place(evidence, odd.site)));
  const Ranks odd_ranks = ranks_among(fault->sides.front());
  if (fault->aspect == LayoutAspect::kTiling) {
    finding.message =
        fmt::format("the shards of {} do not make up its shape {}: rank {} holds {}", tensor,
                    shape_of(odd, &format::Axis::size), odd.rank, shape_of(odd, &format::Axis::local_size));
    finding.hint =
        "from_local believes the shape that it is given. Cut the shards as torch.chunk does, or use distribute_tensor.";
  } else {
    constexpr std::array<std::string_view, 5> kNouns{"mesh", "placements", "dtype", "global shape", "redistribution"};
    finding.message = fmt::format("ranks disagree on the {} of {}: {} on {}, {} on {}", name_in(kNouns, fault->aspect),
                                  tensor, layout_value_of(fault->aspect, odd), name_ranks(odd_ranks),
                                  layout_value_of(fault->aspect, usual), name_ranks(ranks_among(fault->sides.back())));
    finding.hint =
        fault->aspect == LayoutAspect::kShape
            ? "from_local takes all shards to be as large as the rank's own. If they are uneven, pass shape= and "
              "stride=."
            : "all ranks of a mesh must describe a DTensor alike. Look for an argument that depends on the rank.";
  }
  draw_shards(*fault, finding);
  LocationList locations(evidence);
  for (const std::vector<LayoutPtr>& side : fault->sides) {
    for (const LayoutPtr& claim : side) {
      locations.add(
          *claim,
          fmt::format("{}{} as {}{} on {}", *claim->type, shape_of(*claim, &format::Axis::size), *claim->placements,
                      claim->target->empty() ? "" : " -> " + *claim->target, *claim->mesh),
          "holding " + shape_of(*claim, &format::Axis::local_size));
    }
  }
  finding.locations = locations.finish(finding.culprits);
  return TimedFinding{std::move(finding), fault->time()};
}

}  // namespace oddrank
