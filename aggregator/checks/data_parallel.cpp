// Data-parallel ranks whose calls all fit, but which pair up the wrong tensors, or all learn from the same data.
#include <fmt/format.h>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/log/selection.h"
#include "tracer/reader/notation.h"

namespace oddrank {

std::optional<TimedFinding> find_reordered_tensors(const Evidence& evidence) {
  const std::optional<NameFault> fault = evidence.tensor_faults().names;
  if (!fault) return std::nullopt;
  const auto name_in_place = [&](const ReplicaClaim& claim) {
    return fault->position < claim.tensors.size() ? module_path(*claim.tensors[fault->position].name) : "nothing";
  };
  const ReplicaClaim& odd = *fault->sides.front().front();
  Finding finding{.kind = FindingKind::kOrderMismatch, .severity = Severity::kWarning, .culprits = fault->culprits};
  name_parameter(finding, *odd.tensors[fault->position].name);
  finding.message =
      fmt::format("DistributedDataParallel pairs up {} on {} with {} on {}", name_in_place(odd),
                  name_ranks(ranks_among(fault->sides.front())), name_in_place(*fault->sides.back().front()),
                  name_ranks(ranks_among(fault->sides.back())));
  finding.details.emplace_back(
      "It goes by the order in which parameters and buffers were registered, and not by their names.");
  finding.hint =
      "register them in one order on all ranks. The order of a set differs from process to process, so sort it.";
  finding.may_have_old_cause = true;
  add_way_to_suppress(finding);
  LocationList locations(evidence);
  for (const Claims& side : fault->sides) {
    for (const ReplicaPtr& claim : side)
      locations.add(*claim, fmt::format("has {} in that place", name_in_place(*claim)));
  }
  finding.locations = locations.finish(finding.culprits);
  return TimedFinding{std::move(finding), odd.time};
}

std::optional<Finding> find_duplicate_batches(const Evidence& evidence) {
  const Claims claims = evidence.tensor_faults().equal_batches;
  if (claims.empty()) return std::nullopt;
  Finding finding{.kind = FindingKind::kDuplicateBatches, .severity = Severity::kWarning, .may_have_old_cause = true};
  finding.message = fmt::format("{} train on the same batches, step after step", name_ranks(ranks_among(claims)));
  finding.details.emplace_back(
      "In every step that was checked, the model got equal inputs on all of them. The job learns no more than one rank "
      "would.");
  finding.hint = "give the DataLoader a DistributedSampler, or seed the data by rank.";
  add_way_to_suppress(finding);
  LocationList locations(evidence);
  for (const ReplicaPtr& claim : claims) locations.add(claim->rank, "calls the model", claim->site);
  finding.locations = locations.finish(finding.culprits);
  return finding;
}

std::optional<Finding> find_swapped_results(const Evidence& evidence) {
  const Claims claims = evidence.tensor_faults().swapped_results;
  const auto sorted =
      claims.empty() ? std::nullopt : partition_by(claims, [](const ReplicaClaim& one, const ReplicaClaim& other) {
        return one.source == other.source;
      });
  if (!sorted) return std::nullopt;
  const ReplicaClaim& odd = *sorted->sides.front().front();
  const ReplicaClaim& usual = *sorted->sides.back().front();
  Finding finding{.kind = FindingKind::kOrderMismatch, .severity = Severity::kWarning, .culprits = sorted->culprits};
  place_in_group(finding, *odd.call);
  finding.message =
      fmt::format("{} combines what {} computed at {} with what {} computed at {}", name_operation(*odd.call),
                  name_ranks(ranks_among(sorted->sides.front())), name_place(evidence, odd.source, usual.source),
                  name_ranks(ranks_among(sorted->sides.back())), name_place(evidence, usual.source, odd.source));
  finding.details.emplace_back("From this line, the ranks reduce the same values in different orders.");
  finding.hint = "sort the keys before looping over a dictionary or a set of values.";
  finding.may_have_old_cause = true;
  add_way_to_suppress(finding);
  LocationList locations(evidence);
  for (const ReplicaPtr& claim : claims) locations.add(*claim->call);
  for (const ReplicaPtr& claim : claims) locations.add(claim->rank, "computed its value", claim->source);
  finding.locations = locations.finish(finding.culprits);
  return finding;
}

}  // namespace oddrank
