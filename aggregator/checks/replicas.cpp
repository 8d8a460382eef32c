// Tensors that should be equal on several ranks, and are not.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/explanations.h"
#include "aggregator/explain/locations.h"
#include "tracer/log/selection.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

std::string describe_gap(const format::Fingerprint& odd, const format::Fingerprint& usual) {
  if (odd.norm == usual.norm)
    return "The L1 norms are equal: the elements are in another order, of other signs, or differ very little.";
  return fmt::format("The L1 norms differ by {:.3g}, which is {:.2g} of the larger.", std::abs(odd.norm - usual.norm),
                     relative_difference(odd, usual));
}

TimedFinding explain_false_replicate(const Evidence& evidence, const LayoutFault& fault) {
  const LayoutClaim& odd = *fault.sides.front().front();
  Finding finding{.kind = FindingKind::kReplicaDivergence, .culprits = fault.culprits};
  finding.message = fmt::format(
      "the DTensor at {} is declared Replicate(), but {} other values than {}", name_place(evidence, odd.site),
      name_ranks(ranks_among(fault.sides.front())) + " " + agree_with(ranks_among(fault.sides.front()), "has"),
      name_ranks(ranks_among(fault.sides.back())));
  place_in_model(finding, odd);
  finding.details.push_back(describe_gap(*odd.values, *fault.sides.back().front()->values));
  finding.hint =
      "from_local does not check its placements. Give these ranks the same data and seed, broadcast the tensor, or "
      "declare it Partial() or Shard().";
  LocationList locations(evidence);
  for (const std::vector<LayoutPtr>& side : fault.sides) {
    for (const LayoutPtr& claim : side)
      locations.add(*claim, fmt::format("{} on {}", *claim->placements, *claim->mesh),
                    describe_fingerprint(*claim->values));
  }
  finding.locations = locations.finish(finding.culprits);
  return {std::move(finding), fault.time()};
}

// Returns the first pair of lines in which two ranks' settings differ.
std::optional<std::pair<std::string, std::string>> differing_settings(const std::string& one,
                                                                      const std::string& other) {
  std::istringstream first(one);
  std::istringstream second(other);
  for (std::pair<std::string, std::string> lines;
       std::getline(first, lines.first) && std::getline(second, lines.second);) {
    if (lines.first != lines.second) return lines;
  }
  return std::nullopt;
}

constexpr const char* kSchedulerHint =
    "all ranks must run the scheduler alike. If it looks at a metric, all-reduce that first.";

// "lr=0.05 on rank 1, and lr=0.1 on ranks 0,2"
std::string describe_settings(const Partition<ReplicaPtr>& fault) {
  const auto lines = differing_settings(fault.sides.front().front()->settings, fault.sides.back().front()->settings)
                         .value_or(std::pair<std::string, std::string>("some settings", "others"));
  return fmt::format("{} on {}, and {} on {}", lines.first, name_ranks(ranks_among(fault.sides.front())), lines.second,
                     name_ranks(ranks_among(fault.sides.back())));
}

// Between two samples, only the optimizers' settings are known.
void explain_interval(std::uint32_t last_equal, const std::optional<Partition<ReplicaPtr>>& settings,
                      Finding& finding) {
  const std::uint32_t step = finding.step.value_or(0);
  finding.may_have_old_cause = last_equal + 1 < step;
  finding.details.push_back(fmt::format("It was equal before step {}, and differed before step {}.", last_equal, step));
  finding.hint = fmt::format(
      "all ranks must take every optimizer step, and make any other change to the parameters alike. To find the "
      "operator, run again with: --level values --steps {}-{}",
      last_equal, step);
  if (!settings || settings->sides.front().front()->step > step) return;
  finding.details.push_back(fmt::format("In step {}, the optimizer had {}.", settings->sides.front().front()->step,
                                        describe_settings(*settings)));
  finding.hint = kSchedulerHint;
}

void explain_step(const TensorFaults& faults, Finding& finding) {
  const ReplicaFault& fault = *faults.replicas;
  const auto odd = std::ranges::find(fault.before, fault.odd().rank, &Copy::rank);
  const auto usual = std::ranges::find(fault.before, fault.usual().rank, &Copy::rank);
  const auto say = [&](std::string detail, std::string hint) {
    finding.details.push_back(std::move(detail));
    finding.hint = std::move(hint);
  };
  if (odd == fault.before.end() || usual == fault.before.end()) {
    return say(
        "It already differed when it was first compared.",
        "give these ranks the same seed and the same checkpoint, or broadcast the parameters after they are set.");
  }
  if (!fault.odd().claim->has(claim_flags::kAfterStep) || odd->claim->has(claim_flags::kAfterStep) ||
      odd->claim->record.moment != usual->claim->record.moment) {
    return explain_interval(std::min(odd->claim->step, usual->claim->step), faults.settings, finding);
  }
  const ReplicaClaim::Tensor& own = *odd->tensor;
  const ReplicaClaim::Tensor& theirs = *usual->tensor;
  const std::string hint =
      fault.is_declared
          ? "whatever changes gradients after they are reduced, such as clipping, must run on all ranks alike."
          : "if the ranks compute different parts of its gradient, all-reduce that before the step. To clip, "
            "all-reduce the norm.";
  if (own.lacks_gradient != theirs.lacks_gradient) {
    say(fmt::format("Just before, it had no gradient on rank {}.", own.lacks_gradient ? odd->rank : usual->rank),
        "all ranks must step with the same gradient. Look for a zero_grad, or a frozen parameter, on some only.");
  } else if (own.gradient && theirs.gradient && own.gradient->hash != theirs.gradient->hash) {
    say(fmt::format("Just before, its gradient differed: L1 {:.7g} on rank {}, {:.7g} on rank {}.", own.gradient->norm,
                    odd->rank, theirs.gradient->norm, usual->rank),
        hint);
  }
  if (const auto settings = differing_settings(odd->claim->settings, usual->claim->settings)) {
    say(fmt::format("Just before, the optimizer had {} on rank {}, and {} on rank {}.", settings->first, odd->rank,
                    settings->second, usual->rank),
        kSchedulerHint);
  }
  if (finding.hint.empty()) {
    say("Just before, its gradient and the optimizer's settings were equal.",
        "the optimizer's state differs, or it draws random numbers. Load its state on all ranks.");
  }
}

TimedFinding explain_replicas(const Evidence& evidence, const TensorFaults& faults) {
  const ReplicaFault& fault = *faults.replicas;
  const ReplicaClaim& claim = *fault.odd().claim;
  Finding finding{.kind = FindingKind::kReplicaDivergence,
                  .severity = fault.is_declared ? Severity::kError : Severity::kWarning,
                  .culprits = fault.culprits};
  Ranks all;
  for (const Copies& side : fault.sides) std::ranges::copy(ranks_among(side), std::back_inserter(all));
  const bool are_all_different = all.size() > 2 && all.size() == fault.sides.size();
  const std::string sides = are_all_different
                                ? "on each of " + name_ranks(all)
                                : fmt::format("on {} than on {}", name_ranks(ranks_among(fault.sides.front())),
                                              name_ranks(ranks_among(fault.sides.back())));
  finding.details.push_back(describe_gap(*fault.odd().tensor->values, *fault.usual().tensor->values));
  if (claim.call) {
    place_in_group(finding, *claim.call);
    finding.message = fmt::format("the result of {} is another {}", name_operation(*claim.call), sides);
    finding.hint =
        "wait for the call before using its tensor. If the program does, suspect the hardware or the library.";
  } else {
    finding.step = std::min(claim.step, fault.usual().claim->step);
    // A parameter whose module could not be found has only a number.
    name_parameter(finding, *(fault.odd().tensor->name->starts_with('.') ? fault.usual() : fault.odd()).tensor->name);
    const std::string_view bond = claim.record.bond == Bond::kReplicate ? "is placed as Replicate()"
                                  : claim.record.bond == Bond::kDataParallel
                                      ? "is replicated by DistributedDataParallel"
                                      : "began equal and is not declared sharded";
    finding.message = fmt::format("{} {}, but has other values {}", *finding.tensor, bond, sides);
    if (fault.usual().tensor->name != fault.odd().tensor->name)
      finding.details.push_back(
          fmt::format("On rank {} its name is {}.", fault.usual().rank, module_path(*fault.usual().tensor->name)));
    explain_step(faults, finding);
    if (claim.record.bond == Bond::kDataParallel && claim.has(claim_flags::kLocalStep))
      finding.hint = "the last backward pass before a step must run outside no_sync, and through the wrapper.";
    if (claim.record.bond == Bond::kDataParallel && claim.has(claim_flags::kOutsideReducer))
      finding.hint = "it was frozen when the wrapper was made, so its gradient is never reduced. Wrap the model anew.";
  }
  if (fault.others != 0)
    finding.details.push_back(
        fmt::format("{} other parameter{} parted too.", fault.others, fault.others == 1 ? " has" : "s have"));
  LocationList locations(evidence);
  for (const Copies& side : fault.sides) {
    for (const Copy& copy : side) {
      const std::string_view moment = claim.call                           ? "result"
                                      : claim.has(claim_flags::kAfterStep) ? "after the step"
                                                                           : "before the step";
      locations.add(*copy.claim, std::string(moment), describe_fingerprint(*copy.tensor->values));
    }
  }
  finding.locations = locations.finish(finding.culprits);
  if (!claim.call) trace_to_draws(evidence, fault, finding);
  if (!fault.is_declared) add_way_to_suppress(finding);
  return {std::move(finding), claim.time};
}

}  // namespace

std::optional<TimedFinding> find_replica_divergence(const Evidence& evidence, bool has_job_broken) {
  const std::optional<LayoutFault> declared = evidence.job.layouts().faults(has_job_broken).in_values;
  const TensorFaults faults = evidence.tensor_faults();
  const std::optional<ReplicaFault>& trained = faults.replicas;
  // Parameters that have parted make what is computed from them differ too, and the other way round.
  if (declared && (!trained || declared->time() < trained->odd().claim->time)) {
    const bool has_differed_all_along = trained && trained->before.empty() && !trained->odd().claim->call;
    if (!has_differed_all_along) return explain_false_replicate(evidence, *declared);
  }
  return trained ? std::optional(explain_replicas(evidence, faults)) : std::nullopt;
}

std::optional<Finding> find_unequal_settings(const Evidence& evidence) {
  const TensorFaults faults = evidence.tensor_faults();
  if (!faults.settings || faults.replicas) return std::nullopt;
  Finding finding{.kind = FindingKind::kReplicaDivergence,
                  .severity = Severity::kWarning,
                  .message = "the optimizer of one model has " + describe_settings(*faults.settings),
                  .culprits = faults.settings->culprits,
                  .step = faults.settings->sides.front().front()->step,
                  .hint = kSchedulerHint};
  add_way_to_suppress(finding);
  LocationList locations(evidence);
  for (const Claims& side : faults.settings->sides) {
    for (const ReplicaPtr& claim : side) locations.add(*claim, "before the step");
  }
  finding.locations = locations.finish(finding.culprits);
  return finding;
}

void add_way_to_suppress(Finding& finding) {
  finding.hint += fmt::format("{} If it is meant, add a [[suppress]] with kind = \"{}\" to oddrank.toml.",
                              finding.hint.ends_with('.') ? "" : ".", traits(finding.kind).name);
}

}  // namespace oddrank
