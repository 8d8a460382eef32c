#include "aggregator/operators/operator_alignment.h"
#include "aggregator/operators/sequence_alignment.h"

#include <algorithm>
#include <cmath>

namespace oddrank {
namespace {

struct Steps {
  std::vector<const Scope*> scopes;
  std::vector<std::uint64_t> operations;
};

// A compiler makes in-place operators functional, which computes the same.
std::string plain_name(std::string name) {
  const std::size_t end = std::min(name.find('.'), name.size());
  if (end > 1 && name[end - 1] == '_' && name[end - 2] != '_') name.erase(end - 1, 1);
  return name;
}

// Other threads' operators interleave by chance.
Steps steps_of(const AlignmentSide& side, const AlignmentRules& rules, std::uint32_t first_step) {
  Steps steps;
  std::unordered_map<NameId, bool> modules;
  std::unordered_map<NameId, std::uint64_t> operations;
  for (const Scope& scope : side.trace.scopes()) {
    const format::Position& position = scope.entry.position;
    const bool is_in_order = scope.entry.thread == side.main_thread || position.phase == Phase::kBackward;
    if (!scope.computes() || !is_in_order || position.step < first_step || !rules.steps.contains(position.step))
      continue;
    const auto [module, is_new_module] = modules.try_emplace(position.module);
    if (is_new_module)
      module->second = is_module_selected(rules.modules, *side.trace.dictionary().name(position.module));
    const auto [operation, is_new] = operations.try_emplace(position.operation);
    if (is_new) operation->second = mix(0, plain_name(*side.trace.dictionary().name(position.operation)));
    if (!module->second) continue;
    steps.scopes.push_back(&scope);
    steps.operations.push_back(operation->second);
  }
  return steps;
}

bool are_alike(const format::Fingerprint& one, const format::Fingerprint& other, std::optional<double> tolerance) {
  if (one.hash == other.hash || !tolerance) return one.hash == other.hash;
  return one.nans == other.nans && one.infinities == other.infinities &&
         std::abs(one.norm - other.norm) <= *tolerance * std::max(one.norm, other.norm);
}

class Aligner {
 public:
  Aligner(const std::array<AlignmentSide, 2>& sides, const AlignmentRules& rules) : sides_(sides), rules_(rules) {}

  Alignment run() {
    for (const AlignmentSide& side : sides_) {
      if (!side.trace.has_gap() || side.trace.scopes().empty()) continue;
      result_.first_step =
          std::max(result_.first_step.value_or(0), side.trace.scopes().front().entry.position.step + 1);
    }
    const std::array all{steps_of(sides_[0], rules_, result_.first_step.value_or(0)),
                         steps_of(sides_[1], rules_, result_.first_step.value_or(0))};
    result_.operators = {all[0].scopes.size(), all[1].scopes.size()};
    std::array<std::size_t, 2> at{};
    const auto compare_up_to = [&](std::size_t end) {
      while (at[0] < end) compare(*all[0].scopes[at[0]++], *all[1].scopes[at[1]++]);
    };
    const auto next = [&](std::size_t side) {
      return at[side] < all[side].scopes.size() ? all[side].scopes[at[side]] : nullptr;
    };
    for (const auto& [start, length] : find_detours(all[0].operations, all[1].operations)) {
      compare_up_to(start[0]);
      const Parting parting = length[1] == 0   ? Parting::kOnlyInA
                              : length[0] == 0 ? Parting::kOnlyInB
                                               : Parting::kOperator;
      if (!result_.first) result_.first = part(parting, next(0), next(1), 0);
      at = {start[0] + length[0], start[1] + length[1]};
    }
    compare_up_to(all[0].scopes.size());
    return std::move(result_);
  }

 private:
  void compare(const Scope& one, const Scope& other) {
    const ScopeText first = sides_[0].trace.spell(one, arguments::Text::Detail::kWithoutDevices);
    const ScopeText second = sides_[1].trace.spell(other, arguments::Text::Detail::kWithoutDevices);
    if (first.arguments != second.arguments && !result_.first)
      result_.first = part(Parting::kArguments, &one, &other, 0);
    std::optional<std::size_t> differing;
    bool has_values = false;
    for (std::size_t index = 0; index < std::min(first.outputs.size(), second.outputs.size()) && !differing; ++index) {
      if (!first.outputs[index].fingerprint || !second.outputs[index].fingerprint) continue;
      has_values = true;
      if (!are_alike(*first.outputs[index].fingerprint, *second.outputs[index].fingerprint, rules_.tolerance))
        differing = index;
    }
    if (differing && result_.differing_values++ == 0) {
      const bool is_told =
          result_.first && result_.first->index == result_.pairs && result_.first->parting == Parting::kArguments;
      if (!is_told)
        (result_.first ? result_.first_in_values : result_.first) = part(Parting::kValues, &one, &other, *differing);
    }
    result_.pairs_with_values += has_values ? 1 : 0;
    ++result_.pairs;
    last_agreed_ = &one;
  }

  Divergence part(Parting parting, const Scope* one, const Scope* other, std::size_t output) const {
    return {parting,
            result_.pairs,
            {describe(sides_[0], one, output), describe(sides_[1], other, output)},
            describe(sides_[0], last_agreed_, 0)};
  }

  static std::optional<DivergentOperator> describe(const AlignmentSide& side, const Scope* scope, std::size_t output) {
    if (scope == nullptr) return std::nullopt;
    const ScopeText text = side.trace.spell(*scope);
    const format::Position& position = scope->entry.position;
    const std::vector<Frame>& frames = side.sources.frames(*side.trace.dictionary().site(scope->entry.site));
    const auto focus = side.sources.focus_of(frames);
    return DivergentOperator{text.name,
                             text.heading + (text.result.empty() ? "" : "  ->  " + text.result),
                             *side.trace.dictionary().name(position.module),
                             position.phase,
                             position.step,
                             focus ? frames[*focus] : Frame{},
                             output < text.outputs.size() ? text.outputs[output].fingerprint : std::nullopt};
  }

  const std::array<AlignmentSide, 2>& sides_;
  const AlignmentRules& rules_;
  Alignment result_;
  const Scope* last_agreed_ = nullptr;
};

}  // namespace

Alignment align(const std::array<AlignmentSide, 2>& sides, const AlignmentRules& rules) {
  return Aligner(sides, rules).run();
}

}  // namespace oddrank
