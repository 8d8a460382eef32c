#include "report/listings/divergence.h"

#include <fmt/format.h>

#include <cmath>
#include <filesystem>

#include "report/escaping.h"
#include "report/json_text.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

std::string where_is(const DivergentOperator& operation) {
  std::string text;
  if (!operation.module.empty())
    text += fmt::format("   {} ({})", shown_name(operation.module), name_in(kPhaseNames, operation.phase));
  if (!operation.place.file.empty())
    text +=
        fmt::format("   {}:{}", std::filesystem::path(operation.place.file).filename().string(), operation.place.line);
  return text;
}

std::string headline_of(const Divergence& divergence) {
  const auto& [one, other] = divergence.sides;
  switch (divergence.parting) {
    case Parting::kOperator: return fmt::format("A ran {} where B ran {}", one->name, other->name);
    case Parting::kOnlyInA: return fmt::format("only A ran {}", one->name);
    case Parting::kOnlyInB: return fmt::format("only B ran {}", other->name);
    case Parting::kArguments: return fmt::format("{} got other arguments", one->name);
    default: return fmt::format("{} gave other values", one->name);
  }
}

std::string render_divergence(const std::string& label, const Divergence& divergence,
                              const std::array<std::string, 2>& names) {
  const DivergentOperator& leading = *divergence.sides[divergence.parting == Parting::kOnlyInB ? 1 : 0];
  std::string text =
      fmt::format("{}: {}    {}after {} operators\n\n", label, printable(headline_of(divergence)),
                  leading.step != kNoStep ? fmt::format("step {}, ", leading.step) : "", divergence.index);
  const std::size_t width = std::max(names[0].size(), names[1].size());
  for (std::size_t side = 0; side < names.size(); ++side) {
    const std::optional<DivergentOperator>& operation = divergence.sides[side];
    const bool has_gone_on = divergence.parting == (side == 0 ? Parting::kOnlyInB : Parting::kOnlyInA);
    text +=
        fmt::format("  {:{}}   {}\n", names[side], width,
                    operation ? printable((has_gone_on ? "goes on to " : "") + operation->text + where_is(*operation))
                              : "has ended");
    if (operation && operation->fingerprint && !has_gone_on)
      text += fmt::format("  {:{}}   {}\n", "", width, describe_fingerprint(*operation->fingerprint));
  }
  text += "\n";
  if (divergence.parting == Parting::kValues) {
    const double one = divergence.sides[0]->fingerprint->norm;
    const double other = divergence.sides[1]->fingerprint->norm;
    text +=
        one == other
            ? "  The L1 norms are equal: the elements are in another order, of other signs, or differ very little.\n"
            : fmt::format("  The L1 norms differ by {:.2g} of the larger.\n",
                          std::abs(one - other) / std::max(one, other));
  }
  return text;
}

Json operator_to_json(const std::optional<DivergentOperator>& operation) {
  if (!operation) return {};
  const bool has_line = !operation->place.file.empty();
  return {{"operator", operation->name},
          {"text", operation->text},
          {"module", module_path(operation->module).empty() ? Json() : Json(module_path(operation->module))},
          {"phase", name_in(kPhaseNames, operation->phase)},
          {"step", operation->step != kNoStep ? Json(operation->step) : Json()},
          {"file", has_line ? Json(operation->place.file) : Json()},
          {"line", has_line ? Json(operation->place.line) : Json()},
          {"fingerprint", operation->fingerprint ? fingerprint_to_json(*operation->fingerprint) : Json()}};
}

Json divergence_to_json(const std::optional<Divergence>& divergence) {
  if (!divergence) return {};
  return {{"kind", name_in(kPartingNames, divergence->parting)},
          {"message", headline_of(*divergence)},
          {"index", divergence->index},
          {"a", operator_to_json(divergence->sides[0])},
          {"b", operator_to_json(divergence->sides[1])}};
}

}  // namespace

std::string render_diff_text(const DiffResult& result) {
  const Alignment& first = result.alignments.front();
  std::string text;
  if (first.first) {
    const std::array names{printable(fmt::format("A: {}, rank {}", result.folders[0], first.ranks[0])),
                           printable(fmt::format("B: {}, rank {}", result.folders[1], first.ranks[1]))};
    text += render_divergence("first divergence", *first.first, names);
    if (const auto& before = first.first->last_agreed)
      text += fmt::format("  They agree up to {}\n", printable(before->name + where_is(*before)));
    if (first.first_in_values)
      text += "\n" + render_divergence("first values to differ after it", *first.first_in_values, names);
    text += "\n";
  }
  Alignment total;
  Ranks divergent;
  for (const Alignment& alignment : result.alignments) {
    total.pairs += alignment.pairs;
    total.pairs_with_values += alignment.pairs_with_values;
    total.differing_values += alignment.differing_values;
    total.operators = {total.operators[0] + alignment.operators[0], total.operators[1] + alignment.operators[1]};
    total.first_step = std::max(total.first_step, alignment.first_step);
    if (alignment.first) divergent.push_back(alignment.ranks[0]);
  }
  const std::string rule =
      result.tolerance ? fmt::format("by more than {:g} in their L1 norms", *result.tolerance) : "in their values";
  text += fmt::format(
      "oddrank: {}: of {} and {} operators, {} pair up{}.\n", divergent.empty() ? "no divergence" : "diverged",
      total.operators[0], total.operators[1], total.pairs,
      total.pairs_with_values != 0 ? fmt::format(", and {} of those differ {}", total.differing_values, rule) : "");
  if (result.alignments.size() > 1 && !divergent.empty())
    text += fmt::format("  Diverged on {}. --rank shows another.\n", name_ranks(divergent));
  if (total.pairs_with_values == 0) text += "  Values were not compared: record both with --level values.\n";
  if (total.first_step)
    text += fmt::format("  Steps before {} have been overwritten, and were not compared.\n", *total.first_step);
  return text;
}

std::string render_diff_json(const DiffResult& result) {
  Json comparisons = Json::array();
  for (const Alignment& alignment : result.alignments) {
    comparisons.push_back({{"ranks", alignment.ranks},
                           {"operators", alignment.operators},
                           {"pairs", alignment.pairs},
                           {"pairs_with_values", alignment.pairs_with_values},
                           {"differing_values", alignment.differing_values},
                           {"first_step", or_null(alignment.first_step)},
                           {"divergence", divergence_to_json(alignment.first)},
                           {"first_in_values", divergence_to_json(alignment.first_in_values)}});
  }
  return dump({{"schema_version", 1},
               {"diverged", result.alignments.front().first.has_value()},
               {"folders", result.folders},
               {"tolerance", or_null(result.tolerance)},
               {"comparisons", comparisons}},
              2);
}

}  // namespace oddrank
