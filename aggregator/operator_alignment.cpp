#include "aggregator/operator_alignment.h"

#include <algorithm>
#include <cmath>

namespace oddrank {
namespace {

// How far ahead two traces are searched for a place to meet again, and how long they must agree there.
constexpr std::size_t kSearchedAhead = 4096;
constexpr std::size_t kAgreeingRun = 3;

struct Step {
  const Scope* scope;
  std::uint64_t operation;
};

using Steps = std::vector<Step>;

// A compiler makes in-place operators functional, which computes the same.
std::string plain_name(std::string name) {
  const std::size_t end = std::min(name.find('.'), name.size());
  if (end > 1 && name[end - 1] == '_' && name[end - 2] != '_') name.erase(end - 1, 1);
  return name;
}

// Views and allocations compute nothing, and eager and compiled code differ in them.
bool computes(const Scope& scope) {
  const ScopeKind kind = scope.entry.kind;
  return (kind == ScopeKind::kOperator || kind == ScopeKind::kTriton) && scope.entry.moves_data != 0;
}

// Other threads' operators interleave by chance.
Steps steps_of(const AlignmentSide& side, const AlignmentRules& rules, std::uint32_t first_step) {
  Steps steps;
  std::unordered_map<NameId, bool> modules;
  std::unordered_map<NameId, std::uint64_t> operations;
  for (const Scope& scope : side.trace.scopes()) {
    const format::Position& position = scope.entry.position;
    const bool is_in_order = scope.entry.thread == side.main_thread || position.phase == Phase::kBackward;
    if (!computes(scope) || !is_in_order || position.step < first_step || !rules.steps.contains(position.step))
      continue;
    const auto [module, is_new_module] = modules.try_emplace(position.module);
    if (is_new_module)
      module->second = is_module_selected(rules.modules, *side.trace.dictionary().name(position.module));
    const auto [operation, is_new] = operations.try_emplace(position.operation);
    if (is_new) operation->second = mix(0, plain_name(*side.trace.dictionary().name(position.operation)));
    if (module->second) steps.push_back({&scope, operation->second});
  }
  return steps;
}

// The fewest operators to pass over in each, after which they agree again.
std::optional<std::array<std::size_t, 2>> find_meeting(std::span<const Step> one, std::span<const Step> other) {
  const auto run_at = [](std::span<const Step> steps, std::size_t start) {
    std::uint64_t key = 0;
    for (const Step& step : steps.subspan(start, std::min(kAgreeingRun, steps.size() - start)))
      key = mix(key, step.operation);
    return key;
  };
  std::array<std::unordered_map<std::uint64_t, std::size_t>, 2> seen;
  for (std::size_t distance = 0; distance <= kSearchedAhead; ++distance) {
    if (distance <= one.size()) seen[0].try_emplace(run_at(one, distance), distance);
    if (distance <= other.size()) seen[1].try_emplace(run_at(other, distance), distance);
    const auto in_other = distance <= one.size() ? seen[1].find(run_at(one, distance)) : seen[1].end();
    const auto in_one = distance <= other.size() ? seen[0].find(run_at(other, distance)) : seen[0].end();
    if (in_other != seen[1].end() && (in_one == seen[0].end() || in_other->second <= in_one->second))
      return {{distance, in_other->second}};
    if (in_one != seen[0].end()) return {{in_one->second, distance}};
  }
  return std::nullopt;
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
    result_.operators = {all[0].size(), all[1].size()};
    for (std::span<const Step> one = all[0], other = all[1]; !one.empty() || !other.empty();) {
      std::array<std::size_t, 2> passed{1, 1};
      if (!one.empty() && !other.empty() && one[0].operation == other[0].operation) {
        compare(*one[0].scope, *other[0].scope);
      } else {
        passed = find_meeting(one, other).value_or(std::array{one.size(), other.size()});
        const Parting parting = passed[1] == 0   ? Parting::kOnlyInA
                                : passed[0] == 0 ? Parting::kOnlyInB
                                                 : Parting::kOperator;
        if (!result_.first)
          result_.first =
              part(parting, one.empty() ? nullptr : one[0].scope, other.empty() ? nullptr : other[0].scope, 0);
      }
      one = one.subspan(passed[0]);
      other = other.subspan(passed[1]);
    }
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
