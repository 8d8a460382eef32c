// Calls that agree, and that a watchdog gave up on because the devices did not finish them.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// The oldest call of each rank that its device had not finished.
Calls held_calls(const Evidence& evidence) {
  Calls held;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    if (const CallPtr call = oldest_unfinished_call(evidence.job.rank(rank))) held.push_back(call);
  }
  return held;
}

void word_unreached(const Evidence& evidence, const Calls& inside, const Calls& behind, Finding& finding) {
  finding.culprits = ranks_of(behind);
  const TrackedCall& call = outermost(*behind.front());
  finding.message =
      fmt::format("the device{} of {} never reached the {}, and the job timed out",
                  finding.culprits.size() > 1 ? "s" : "", name_ranks(finding.culprits), name_operation(call));
  finding.details.emplace_back("All hosts made the call. That device was still running an earlier kernel.");
  finding.hint =
      "`oddrank show` lists the kernels that it launched last. If none of them can take so long, suspect that GPU: "
      "look for Xid errors in `dmesg` on its node.";
  place_in_group(finding, call);
  LocationList locations(evidence);
  for (const CallPtr& own : behind) locations.add(outermost(*own), ", behind an earlier kernel");
  for (const CallPtr& own : inside) locations.add(outermost(*own));
  finding.locations = locations.finish(finding.culprits);
}

void word_unfinished(const Evidence& evidence, const Calls& inside, Finding& finding) {
  const TrackedCall& call = outermost(*std::ranges::min(inside, {}, &Call::time));
  finding.message =
      fmt::format("the {} timed out, although the calls agree and every device had reached it", name_operation(call));
  finding.details = compare_settings(evidence);
  finding.hint =
      "the machine or the network is the suspect, not the program. Look for Xid errors in `dmesg`, at the links' error "
      "counters, and at NCCL_DEBUG=INFO.";
  place_in_group(finding, call);
  LocationList locations(evidence);
  for (const CallPtr& own : inside) locations.add(outermost(*own));
  finding.locations = locations.finish({});
}

}  // namespace

std::optional<Finding> find_device_timeout(const Evidence& evidence) {
  std::optional<Nanoseconds> first_timeout;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    const RankState& state = evidence.job.rank(rank);
    const RankOutcome& outcome = evidence.outcome(rank);
    if (outcome.status != RankStatus::kVictim || !has_given_up_on_device(state, outcome)) continue;
    const Nanoseconds time = state.abandonment ? state.abandonment->time : outcome.time;
    first_timeout = std::min(first_timeout.value_or(time), time);
  }
  if (!first_timeout) return std::nullopt;
  const Calls held = held_calls(evidence);
  // If a call lacked its counterparts at the timeout, a host is at fault and not a device.
  const auto was_made_in_time = [&](const CallPtr& call) {
    return call->match == Match::kMatched && call->last_partner.time <= *first_timeout;
  };
  if (!std::ranges::all_of(held, was_made_in_time)) return std::nullopt;

  Calls inside;
  Calls behind;
  for (const CallPtr& call : held)
    (call->started != 0 && call->started <= *first_timeout ? inside : behind).push_back(call);
  const bool is_all_known = std::ranges::count(evidence.outcomes, RankStatus::kUnknown, &RankOutcome::status) == 0;
  Finding finding{.kind = FindingKind::kStall, .severity = is_all_known ? Severity::kError : Severity::kNote};
  behind.empty() ? word_unfinished(evidence, inside, finding) : word_unreached(evidence, inside, behind, finding);
  if (inside.empty()) finding.culprits.clear();
  finding.consequences = describe_consequences(evidence, {}, false);
  return finding;
}

}  // namespace oddrank
