#include "aggregator/operators/module_totals.h"

#include <fmt/format.h>

#include <algorithm>

#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

void add_layouts(const OperatorTrace& trace, const Scope& scope, ModuleTotals& totals) {
  if (scope.entry.kind != ScopeKind::kDistributedOperator && scope.entry.kind != ScopeKind::kRedistribution) return;
  const ScopeText text = trace.spell(scope);
  for (const arguments::TensorSeen& input : text.inputs) {
    if (!input.placements.empty()) totals.placements.insert(fmt::format("{} on {}", input.placements, input.mesh));
  }
  if (scope.entry.kind == ScopeKind::kRedistribution) {
    ++totals.redistributions[fmt::format("{} ({})", text.arguments.substr(text.arguments.find("], ") + 3), text.name)];
  }
}

}  // namespace

std::uint64_t bytes_moved(const Call& call) {
  std::array<std::uint64_t, 2> directions{};
  for (const Operand& operand : call.operands) {
    const bool is_received = operand.role == Role::kReceive || operand.role == Role::kReceiveSplit ||
                             operand.role == Role::kReceiveEach || operand.role == Role::kReceiveFrom;
    directions[is_received ? 1 : 0] +=
        operand.type->bytes * static_cast<std::uint64_t>(std::max<std::int64_t>(operand.count, 0));
  }
  return std::ranges::max(directions);
}

const std::vector<std::size_t>& ModuleTable::rows_of(const std::string& name) {
  if (const auto known = chains_.find(name); known != chains_.end()) return known->second;
  std::vector<std::size_t> chain;
  if (!name.empty()) chain = rows_of(name.substr(0, name.rfind('.') != std::string::npos ? name.rfind('.') : 0));
  chain.insert(chain.begin(), rows_.size());
  rows_.push_back({name});
  return chains_[name] = std::move(chain);
}

void ModuleTable::add(Rank rank, const OperatorTrace& trace) {
  for (const Scope& scope : trace.scopes()) {
    const format::Position& position = scope.entry.position;
    if (!steps_.contains(position.step)) continue;
    const std::vector<std::size_t>& chain = rows_of(*trace.dictionary().name(position.module));
    const auto totals_in = [&](std::size_t row) -> ModuleTotals& { return rows_[row].phases[position.phase][rank]; };
    add_layouts(trace, scope, totals_in(chain.front()));
    // A region has a clock of its own, which runs through those within it. Only the outermost add to the whole.
    if (scope.entry.kind == ScopeKind::kRegion) totals_in(chain.front()).time += scope.duration;
    if (scope.entry.kind == ScopeKind::kRegion && chain.size() == 2) totals_in(chain.back()).time += scope.duration;
    if (!scope.is_operator() || scope.is_within_operator) continue;
    for (const std::size_t row : chain) {
      ModuleTotals& totals = totals_in(row);
      ++totals.operators;
      totals.time += scope.duration;
      totals.peak_bytes = std::max(totals.peak_bytes, scope.end ? scope.end->peak : 0);
    }
  }
}

void ModuleTable::add(const Call& call) {
  if (is_housekeeping(call.op) || is_probe(call.op) || !steps_.contains(call.step)) return;
  const std::string key = fmt::format("{} on {}", name_operation(call), name_group(*call.group));
  for (const std::size_t row : rows_of(call.module != nullptr ? *call.module : "")) {
    ModuleTotals::Traffic& traffic = rows_[row].phases[call.phase][call.rank].collectives[key];
    ++traffic.calls;
    traffic.bytes += bytes_moved(call);
  }
}

std::vector<const ModuleRow*> ModuleTable::rows() const {
  std::map<std::vector<std::size_t>, const ModuleRow*> ordered;
  for (const auto& [name, chain] : chains_) {
    if (is_module_selected(patterns_, name) && !rows_[chain.front()].phases.empty())
      ordered[{chain.rbegin(), chain.rend()}] = &rows_[chain.front()];
  }
  std::vector<const ModuleRow*> rows;
  rows.reserve(ordered.size());
  for (const auto& [path, row] : ordered) rows.push_back(row);
  return rows;
}

}  // namespace oddrank
