// The buffer of a collective is used before the call is over, or is not the one block of memory that it is taken for.
#include <fmt/format.h>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {

std::optional<TimedFinding> find_unsafe_buffer(const Evidence& evidence) {
  std::vector<const Hazard*> hazards;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    for (const Hazard& hazard : evidence.job.rank(rank).hazards) hazards.push_back(&hazard);
  }
  if (hazards.empty()) return std::nullopt;
  const Hazard& first = *std::ranges::min(hazards, {}, &Hazard::time);
  const bool is_strided = first.kind == HazardKind::kStrided;
  const std::string_view operation = traits(first.op).name;
  LocationList locations(evidence);
  Ranks ranks;
  for (const Hazard* hazard : hazards) {
    if (hazard->kind != first.kind || hazard->call_site != first.call_site ||
        (!ranks.empty() && ranks.back() == hazard->rank))
      continue;
    ranks.push_back(hazard->rank);
    if (!is_strided) locations.add(*hazard, hazard->text);
    locations.add(hazard->rank, fmt::format("{}{}", operation, is_strided ? " of " + hazard->text : ", not waited for"),
                  hazard->call_site);
  }
  Finding finding{.kind = is_strided ? FindingKind::kArgumentMismatch : FindingKind::kUnfinishedRequest,
                  .severity = Severity::kWarning};
  // Which ranks a race shows on is a matter of chance.
  if (is_strided && std::ssize(ranks) < evidence.job.size()) finding.culprits = ranks;
  place_in_model(finding, first);
  if (is_strided) {
    finding.message = fmt::format("{} passed {} a tensor that is not contiguous", name_ranks(ranks), operation);
    finding.details.emplace_back("Gloo ignores the strides, so it reads and writes other elements than the tensor's.");
    finding.hint = "pass tensor.contiguous(), and copy the result back.";
  } else {
    finding.message = fmt::format("{} used the buffer of an asynchronous {} while that was still running",
                                  name_ranks(ranks), operation);
    finding.hint = "keep the handle that the call returns, and wait() for it before using the tensor.";
  }
  finding.may_have_old_cause = true;
  add_way_to_suppress(finding);
  finding.locations = locations.finish(finding.culprits);
  return TimedFinding{std::move(finding), first.time};
}

}  // namespace oddrank
