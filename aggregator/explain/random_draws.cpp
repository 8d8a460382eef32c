// Lines up two ranks' draws of random numbers, to see where their generators came apart.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/explain/explanations.h"
#include "aggregator/explain/locations.h"
#include "aggregator/operators/sequence_alignment.h"

namespace oddrank {
namespace {

struct Draw {
  Rank rank;
  const std::string* name;
  const RawStack* site;
  std::uint64_t result;
  std::uint64_t input;  // the result of the forward operator before it, or 0 if that is not known
};

bool is_random(std::string_view name) {
  constexpr std::array<std::string_view, 8> kWords{"rand",    "bernoulli",   "dropout",     "normal",
                                                   "uniform", "multinomial", "exponential", "poisson"};
  return name.starts_with("aten::") && name.find("backward") == std::string_view::npos &&
         std::ranges::any_of(kWords, [&](std::string_view word) { return name.find(word) != std::string_view::npos; });
}

std::uint64_t result_of(const OperatorTrace& trace, const Scope& scope) {
  const std::vector<arguments::TensorSeen> outputs = trace.spell(scope).outputs;
  return !outputs.empty() && outputs.front().fingerprint ? outputs.front().fingerprint->hash : 0;
}

std::vector<Draw> draws_of(const OperatorTrace& trace, const Copy& copy) {
  std::vector<Draw> draws;
  const Scope* previous = nullptr;
  for (const Scope& scope : trace.scopes()) {
    if (scope.time > copy.claim->time) break;
    if (!scope.computes()) continue;
    const std::string* name = trace.dictionary().name(scope.entry.position.operation);
    const Scope* before = std::exchange(previous, &scope);
    // A draw with a generator of its own says nothing of the one that the others share.
    if (!is_random(*name) || trace.spell(scope).arguments.find("<Generator>") != std::string::npos) continue;
    const bool has_input =
        before != nullptr && before->entry.position.phase == Phase::kForward && scope.entry.position.module != 0;
    draws.push_back({copy.rank, name, trace.dictionary().site(scope.entry.site), result_of(trace, scope),
                     has_input ? result_of(trace, *before) : 0});
  }
  return draws;
}

std::vector<std::uint64_t> keys_of(const std::vector<Draw>& draws) {
  std::vector<std::uint64_t> keys;
  for (const Draw& draw : draws) {
    std::uint64_t& key = keys.emplace_back(mix(0, *draw.name));
    for (const RawFrame& frame : *draw.site) key = mix(mix(key, frame.file), frame.position);
  }
  return keys;
}

struct Parting {
  const Draw* unequal = nullptr;  // both ranks made it for equal data, and got other numbers
  const Draw* lone = nullptr;     // only one rank made it, when the two had last drawn alike
};

Parting find_parting(const std::vector<Draw>& one, const std::vector<Draw>& other) {
  std::vector<Detour> detours = find_detours(keys_of(one), keys_of(other));
  detours.push_back({{one.size(), other.size()}, {0, 0}});
  Parting parting;
  bool were_alike = true;
  std::array<std::size_t, 2> at{};
  for (const auto& [start, length] : detours) {
    for (; at[0] < start[0] && at[1] < start[1]; ++at[0], ++at[1]) {
      const Draw& own = one[at[0]];
      const Draw& theirs = other[at[1]];
      if (own.result == 0 || theirs.result == 0) continue;
      were_alike = own.result == theirs.result;
      if (were_alike) parting.lone = nullptr;
      if (!were_alike && own.input != 0 && own.input == theirs.input) return {&own, parting.lone};
    }
    if (were_alike && parting.lone == nullptr && length[0] + length[1] != 0)
      parting.lone = length[0] != 0 ? &one[start[0]] : &other[start[1]];
    at = {start[0] + length[0], start[1] + length[1]};
  }
  return {};
}

}  // namespace

void trace_to_draws(const Evidence& evidence, const ReplicaFault& fault, Finding& finding) {
  // Data-parallel ranks should draw differently.
  const Parallelism& parallelism = evidence.job.parallelism();
  if (evidence.histories == nullptr || fault.odd().claim->record.bond == Bond::kDataParallel ||
      !(parallelism.shares_activations || parallelism.declares_shards))
    return;
  const OperatorTrace* own = evidence.histories->of(fault.odd().rank);
  const OperatorTrace* theirs = evidence.histories->of(fault.usual().rank);
  if (own == nullptr || theirs == nullptr) return;
  const std::array draws{draws_of(*own, fault.odd()), draws_of(*theirs, fault.usual())};
  const auto [unequal, lone] = find_parting(draws[0], draws[1]);
  if (unequal == nullptr) return;
  finding.details.push_back(
      fmt::format("The ranks' generators differ: for the same data, {} at {} drew other random numbers.",
                  *unequal->name, name_place(evidence, unequal->site)));
  finding.hint = "ranks that hold the same activations must draw alike. Give them one seed.";
  finding.may_have_old_cause = true;
  add_cause(evidence, finding, unequal->rank, "drew other numbers", unequal->site);
  if (lone == nullptr) return;
  add_cause(evidence, finding, lone->rank, "drew alone", lone->site);
  finding.details.push_back(fmt::format("They had drawn alike until only rank {} ran {}, at {}.", lone->rank,
                                        *lone->name, name_place(evidence, lone->site)));
  finding.hint = "ranks that hold the same activations must draw alike. Give that draw a torch.Generator of its own.";
}

}  // namespace oddrank
