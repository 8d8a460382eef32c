// The rank that others wait for most, and where it loses the time.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/log/selection.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::uint64_t kFewestLateCalls = 4;
constexpr Nanoseconds kLeastLoss = 100 * kMillisecond;

struct Spending {
  Nanoseconds time = 0;
  const Scope* example = nullptr;
};

// By module, each operator's time together with the pause before it. A module is noticed only at its first
// operator, so the pause goes to the outermost one that begins there.
std::map<std::string_view, Spending> time_by_module(const OperatorTrace& trace, Nanoseconds since) {
  std::map<std::string_view, Spending> spent;
  Nanoseconds clock = since;
  const Scope* entered = nullptr;
  const auto add = [&](const Scope& owner, const Scope& example, Nanoseconds until) {
    const Nanoseconds time = until - std::min(until, clock);
    clock = std::max(clock, until);
    Spending& spending = spent[*trace.dictionary().name(owner.entry.position.module)];
    if (time > spending.time / 8 || spending.example == nullptr) spending.example = &example;
    spending.time += time;
  };
  for (const Scope& scope : trace.scopes()) {
    if (scope.time < since) continue;
    if (entered == nullptr && (scope.entry.kind == ScopeKind::kModule || scope.entry.kind == ScopeKind::kBackward ||
                               scope.entry.kind == ScopeKind::kRegion))
      entered = &scope;
    if (scope.entry.kind != ScopeKind::kOperator) continue;
    add(entered != nullptr ? *entered : scope, scope, scope.time);
    add(scope, scope, scope.time + scope.duration);
    entered = nullptr;
  }
  return spent;
}

void add_module(const Evidence& evidence, Rank late, Rank peer, LocationList& locations, Finding& finding) {
  const OperatorTrace* own = evidence.histories != nullptr ? evidence.histories->of(late) : nullptr;
  const OperatorTrace* theirs = own != nullptr ? evidence.histories->of(peer) : nullptr;
  if (theirs == nullptr || own->scopes().empty() || theirs->scopes().empty()) return;
  const Nanoseconds since =
      std::max({own->scopes().front().time, theirs->scopes().front().time, evidence.job.rank(late).first_call_time});
  auto usual = time_by_module(*theirs, since);
  const auto spent = time_by_module(*own, since);
  if (spent.empty()) return;
  const auto excess = [&](const auto& entry) {
    return entry.second.time - std::min(entry.second.time, usual[entry.first].time);
  };
  const auto worst = std::ranges::max_element(spent, {}, excess);
  if (excess(*worst) < kLeastLoss / 2) return;
  const Scope& example = *worst->second.example;
  if (!module_path(worst->first).empty()) finding.module = module_path(worst->first);
  const std::string where =
      worst->first.empty() ? "outside any module"
                           : fmt::format("in or just before {}", finding.module.value_or(std::string(worst->first)));
  finding.details.push_back(
      fmt::format("It spends {} more than rank {} {}.", describe_duration(excess(*worst)), peer, where));
  locations.add(late, "is slow to get through " + *own->dictionary().name(example.entry.position.operation),
                own->dictionary().site(example.entry.site));
}

}  // namespace

std::optional<Finding> find_straggler(const Evidence& evidence) {
  const JobState& job = evidence.job;
  const std::vector<Delays> delays = job.delays();
  const auto worst = std::ranges::max_element(delays, {}, &Delays::net);
  const auto late = static_cast<Rank>(worst - delays.begin());
  Nanoseconds began = job.rank(late).first_call_time;
  for (Rank rank = 0; rank < job.size(); ++rank) {
    if (job.rank(rank).first_call_time != 0) began = std::min(began, job.rank(rank).first_call_time);
  }
  const Nanoseconds span = job.rank(late).last_progress - began;
  const auto is_rival = [&](const Delays& other) { return &other != &*worst && 3 * other.net() > worst->net(); };
  if (worst->late_calls < kFewestLateCalls || worst->net() < std::max(kLeastLoss, span / 10) ||
      std::ranges::any_of(delays, is_rival))
    return std::nullopt;

  Finding finding{.kind = FindingKind::kStraggler, .severity = Severity::kNote, .culprits = {late}};
  const bool is_device = worst->example->has(call_flags::kOnDevice);
  const bool is_sampled = job.omitted().has_value();
  // The waits in several groups may overlap.
  finding.message = fmt::format("{}rank {} came last to {}{} collectives, and kept its peers waiting for {}{} of {}",
                                is_device ? "the device of " : "", late, is_sampled ? "at least " : "",
                                worst->late_calls, is_sampled ? "about " : "",
                                describe_duration(std::min(worst->caused, span)), describe_duration(span));
  finding.hint = fmt::format(
      "if all ranks should have the same work, look at this one's {}data, its input pipeline, and its host.",
      is_device ? "GPU (its clocks, temperature and other users), its " : "");
  const Group& group = *worst->example->group;
  const auto peer =
      std::ranges::find_if(group.members, [&](Rank member) { return member != late && member != kUnknownRank; });
  LocationList locations(evidence);
  if (peer != group.members.end()) add_module(evidence, late, *peer, locations, finding);
  locations.add(outermost(*worst->example), ", late");
  finding.locations = locations.finish(finding.culprits);
  return finding;
}

}  // namespace oddrank
