// Gradients that are reduced or scaled in a way that does not fit how their parameters are divided among the ranks.
#include <fmt/format.h>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// Adds the line that last scaled or reduced tensors, between the backward pass and the step.
void trace_to_change(const Evidence& evidence, const GradientFault& fault, Finding& finding) {
  const ReplicaClaim& claim = *fault.copies.front().claim;
  const OperatorTrace* trace = evidence.histories != nullptr ? evidence.histories->of(claim.rank) : nullptr;
  if (trace == nullptr) return;
  const bool is_scaled = fault.kind == GradientFault::Kind::kScaledUnequally;
  const Scope* last = nullptr;
  for (const Scope& scope : trace->scopes()) {
    if (scope.time > claim.time) break;
    if (scope.entry.position.phase == Phase::kBackward) last = nullptr;
    if (!scope.computes()) continue;
    const std::string& name = *trace->dictionary().name(scope.entry.position.operation);
    const auto is = [&](std::string_view word) { return name.find(word) != std::string::npos; };
    if (is_scaled ? is("mul_") || is("div_") : is("allreduce") || is("all_reduce")) last = &scope;
  }
  if (last == nullptr) return;
  add_cause(evidence, finding, claim.rank, is_scaled ? "scaled gradients" : "reduced gradients",
            trace->dictionary().site(last->entry.site));
}

}  // namespace

std::optional<Finding> find_wrong_gradient(const Evidence& evidence) {
  const TensorFaults faults = evidence.tensor_faults();
  if (!faults.gradient || faults.replicas) return std::nullopt;
  const GradientFault& fault = *faults.gradient;
  const Copy& first = fault.copies.front();
  const std::string ranks = name_ranks(ranks_among(fault.copies));
  Finding finding{.kind = FindingKind::kShardingDivergence, .severity = Severity::kWarning, .step = first.claim->step};
  if (fault.kind != GradientFault::Kind::kScaledUnequally) name_parameter(finding, *first.tensor->name);
  switch (fault.kind) {
    case GradientFault::Kind::kAcrossOtherWeights:
      finding.kind = FindingKind::kReplicaDivergence;
      finding.message = fmt::format("the gradient of {} is reduced over {}, whose weights have never been equal",
                                    *finding.tensor, ranks);
      finding.hint =
          "if the ranks should hold copies, give them one seed or broadcast the parameters. If they hold shards or "
          "experts, reduce only over the ranks that have the same one.";
      break;
    case GradientFault::Kind::kSummedAgain:
      finding.message =
          fmt::format("the gradient of {} is summed over {}, although it was already whole", *finding.tensor, ranks);
      finding.hint = "sum a gradient once, and only where each rank has computed a part of it.";
      break;
    case GradientFault::Kind::kScaledUnequally:
      finding.message = fmt::format("the shards of one gradient are scaled by different factors on {}", ranks);
      finding.hint = "to clip, all-reduce the squared norm first, so that every shard gets the same factor.";
      break;
  }
  finding.details.push_back(
      fmt::format("This was seen in {} steps, between the backward pass and the optimizer's step.", fault.steps));
  add_way_to_suppress(finding);
  LocationList locations(evidence);
  for (const Copy& copy : fault.copies) {
    locations.add(*copy.claim, "before the step",
                  fault.kind == GradientFault::Kind::kAcrossOtherWeights && copy.tensor->values
                      ? "weights: " + describe_fingerprint(*copy.tensor->values)
                      : fmt::format("gradient scaled by {:.3g}", growth_of(*copy.tensor)));
  }
  finding.locations = locations.finish(finding.culprits);
  finding.may_have_old_cause = true;
  trace_to_change(evidence, fault, finding);
  return finding;
}

}  // namespace oddrank
