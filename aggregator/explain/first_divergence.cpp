// Lines up the culprit's modules and operators with a peer's, and says where they parted.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "aggregator/explain/explanations.h"
#include "aggregator/explain/locations.h"
#include "aggregator/operators/sequence_alignment.h"
#include "tracer/log/selection.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

struct RankHistory {
  Rank rank;
  const OperatorTrace* trace = nullptr;
  std::span<const Scope> scopes;  // up to the finding

  [[nodiscard]] const std::string& name(const Scope& scope) const {
    return *trace->dictionary().name(scope.entry.position.operation);
  }
  [[nodiscard]] std::uint32_t last_step() const { return scopes.back().entry.position.step; }
};
using HistoryPair = std::array<RankHistory, 2>;

std::optional<HistoryPair> choose_histories(const Evidence& evidence, const Finding& finding) {
  if (finding.locations.empty()) return std::nullopt;
  const Location& first = finding.locations.front();
  const auto second = std::ranges::find_if(finding.locations, [&](const Location& row) {
    return row.ranks.front() != first.ranks.front() && std::ranges::count(finding.culprits, row.ranks.front()) == 0;
  });
  if (second == finding.locations.end()) return std::nullopt;
  HistoryPair histories;
  for (std::size_t side = 0; const Location* row : {&first, &*second}) {
    const OperatorTrace* trace = evidence.histories->of(row->ranks.front());
    if (trace == nullptr) return std::nullopt;
    const auto end = std::ranges::find_if(trace->scopes(),
                                          [&](const Scope& scope) { return row->time != 0 && scope.time > row->time; });
    if (end == trace->scopes().begin()) return std::nullopt;
    histories[side++] = {row->ranks.front(), trace, {trace->scopes().begin(), end}};
  }
  return histories;
}

bool is_step(const RankHistory& history, const Scope& scope) {
  return scope.entry.kind == ScopeKind::kOptimizer &&
         history.trace->spell(scope).arguments.starts_with("Optimizer.step");
}

bool is_in_outline(const RankHistory& history, const Scope& scope) {
  return scope.entry.kind == ScopeKind::kGradient || is_step(history, scope) ||
         (scope.entry.kind == ScopeKind::kModule && scope.entry.position.phase == Phase::kForward);
}

bool is_local_work(const RankHistory& history, const Scope& scope) {
  return scope.computes() && history.name(scope).find("c10d") == std::string::npos;
}

// What each ran where they parted.
struct Fork {
  std::array<std::vector<const Scope*>, 2> runs;
  bool is_at_end;

  [[nodiscard]] std::size_t leader() const { return runs[1].empty() ? 0 : 1; }
  [[nodiscard]] std::uint32_t step() const { return runs[leader()].front()->entry.position.step; }
};

// Returns nothing also if the two histories have little in common, as with ranks that have different tasks.
template <class Filter>
std::vector<Fork> find_forks(const HistoryPair& histories, std::uint32_t first_step, Filter is_wanted) {
  std::array<std::vector<const Scope*>, 2> scopes;
  std::array<std::vector<std::uint64_t>, 2> keys;
  for (std::size_t side = 0; side < 2; ++side) {
    for (const Scope& scope : histories[side].scopes) {
      if (scope.entry.position.step < first_step || !is_wanted(histories[side], scope)) continue;
      scopes[side].push_back(&scope);
      keys[side].push_back(mix(static_cast<std::uint64_t>(scope.entry.kind), histories[side].name(scope)));
    }
  }
  std::vector<Fork> forks;
  std::size_t shared = keys[0].size();
  for (const auto& [start, length] : find_detours(keys[0], keys[1])) {
    const auto run = [&, &start = start, &length = length](std::size_t side) {
      const auto part = std::span(scopes[side]).subspan(start[side], length[side]);
      return std::vector(part.begin(), part.end());
    };
    forks.push_back({{run(0), run(1)}, start[0] + length[0] == keys[0].size()});
    shared -= length[0];
  }
  return shared != 0 && 2 * shared >= std::min(keys[0].size(), keys[1].size()) ? forks : std::vector<Fork>{};
}

std::string describe_run(const Evidence& evidence, const RankHistory& history, const std::vector<const Scope*>& run) {
  const Scope& scope = *run.front();
  const std::string& name = history.name(scope);
  const std::string path(module_path(name).empty() ? name : module_path(name));
  const std::string place = name_place(evidence, history.trace->dictionary().site(scope.entry.site));
  switch (scope.entry.kind) {
    case ScopeKind::kModule: return (path.starts_with("module") ? "ran " : "ran the module ") + path;
    case ScopeKind::kGradient: return "got a gradient for " + path;
    case ScopeKind::kOptimizer: return "took an optimizer step at " + place;
    default:
      return fmt::format(
          "ran {} at {}{}", name, place,
          run.size() > 1 ? fmt::format(", and {} more operator{}", run.size() - 1, run.size() > 2 ? "s" : "") : "");
  }
}

void tell(const Evidence& evidence, const HistoryPair& histories, const Fork& fork, Finding& finding) {
  const RankHistory& leader = histories[fork.leader()];
  const RankHistory& other = histories[1 - fork.leader()];
  const std::vector<const Scope*>& instead = fork.runs[1 - fork.leader()];
  finding.details.push_back(
      fmt::format("Where they parted: {}rank {} {}. Rank {} {}.",
                  evidence.job.has_steps() ? fmt::format("in step {}, ", fork.step()) : "", leader.rank,
                  describe_run(evidence, leader, fork.runs[fork.leader()]), other.rank,
                  instead.empty() ? "did not" : describe_run(evidence, other, instead) + " instead"));
  const Scope& first = *fork.runs[fork.leader()].front();
  if (finding.kind == FindingKind::kReplicaDivergence && first.entry.kind != ScopeKind::kGradient)
    add_cause(evidence, finding, leader.rank, "parted here", leader.trace->dictionary().site(first.entry.site));
}

void tell_outline(const Evidence& evidence, const HistoryPair& histories, std::span<const Fork> forks,
                  Finding& finding) {
  tell(evidence, histories, forks.front(), finding);
  const std::size_t side = forks.front().leader();
  const Scope& first = *forks.front().runs[side].front();
  const std::string& name = histories[side].name(first);
  if (first.entry.kind == ScopeKind::kGradient && !finding.module) name_parameter(finding, name);
  if (first.entry.kind != ScopeKind::kModule || module_path(name).empty()) return;
  // Where DistributedDataParallel reduces a bucket has nothing to do with what is missing from it.
  const bool is_incidental = std::ranges::any_of(finding.locations,
                                                 [&](const Location& row) {
                                                   return row.phase == Phase::kBackward && row.module == finding.module;
                                                 }) &&
                             !std::string(module_path(name)).starts_with(finding.module.value_or("") + ".");
  if (!finding.module || is_incidental) finding.module = module_path(name);
  for (const Fork& fork : forks) {
    for (const Scope* scope : fork.runs[side]) {
      const std::string& parameter = histories[side].name(*scope);
      if (scope->entry.kind != ScopeKind::kGradient || !parameter.starts_with(name + ".") ||
          !forks.front().runs[1 - side].empty())
        continue;
      return finding.details.push_back(
          fmt::format("So on rank {}, {} got no gradient.", histories[1 - side].rank, module_path(parameter)));
    }
  }
}

}  // namespace

void trace_to_first_cause(const Evidence& evidence, Finding& finding) {
  // Pipeline stages run different programs. Those that share a collective on a smaller group are one stage.
  const bool may_be_stages = evidence.job.statistics().messages != 0 &&
                             finding.kind != FindingKind::kReplicaDivergence &&
                             (!finding.call_number || finding.is_on_default_group);
  if (evidence.histories == nullptr || may_be_stages || finding.kind == FindingKind::kNonFinite ||
      finding.may_have_old_cause || finding.severity == Severity::kNote)
    return;
  const std::optional<HistoryPair> found = choose_histories(evidence, finding);
  if (!found || (finding.kind == FindingKind::kReplicaDivergence &&
                 evidence.job.parallelism().has_stages_among({(*found)[0].rank, (*found)[1].rank})))
    return;
  const HistoryPair& histories = *found;
  const std::uint32_t step = std::min(histories[0].last_step(), histories[1].last_step());
  // A rank that has failed or is busy has simply not got as far. These also show only some time after their cause.
  const bool is_cut_off = finding.kind == FindingKind::kRankFailure || finding.kind == FindingKind::kStall;
  const bool looks_back = step > 0 && (is_cut_off || finding.kind == FindingKind::kReplicaDivergence);
  const std::uint32_t first_step = step - (looks_back ? 1 : 0);
  const auto is_whole = [&](const RankHistory& history) {
    return !history.trace->has_gap() || history.scopes.front().entry.position.step < first_step;
  };
  if (!std::ranges::all_of(histories, is_whole)) return;

  std::vector<Fork> forks = find_forks(histories, first_step, is_in_outline);
  const auto is_only_behind = [&](const Fork& fork) {
    return is_cut_off && fork.is_at_end && (fork.runs[0].empty() || fork.runs[1].empty());
  };
  std::erase_if(forks, is_only_behind);
  if (!forks.empty()) {
    const auto in_step = std::ranges::find_if(forks, [&](const Fork& fork) { return fork.step() >= step; });
    return tell_outline(evidence, histories,
                        {in_step != forks.end() && !is_cut_off ? in_step : forks.begin(), forks.end()}, finding);
  }
  if (!is_cut_off) forks = find_forks(histories, first_step, is_local_work);
  if (!forks.empty()) tell(evidence, histories, forks.back(), finding);
}

}  // namespace oddrank
