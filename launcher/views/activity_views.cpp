#include "launcher/views/activity_views.h"

#include <fmt/format.h>

#include <utility>
#include "launcher/views/read_budget.h"
#include "tracer/log/selection.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kRanksInTree = 3;
constexpr std::size_t kRanksInCharts = 6;
constexpr std::size_t kMostCharts = 12;
constexpr std::size_t kMostModules = 1500;

// One rank's modules in the step of the finding, and in its last few.
class ModuleLog {
 public:
  struct Step {
    struct Module {
      NameId name;
      int depth;
      html::ModuleTree::Use use;
    };
    std::vector<Module> modules;  // in the order of their first calls
    std::unordered_map<NameId, std::size_t> index_of;
  };

  explicit ModuleLog(std::optional<std::uint32_t> wanted) : wanted_(wanted) {}

  void define(event::Name&& name) { names_[name.id] = std::move(name.text); }

  // The step that is under way has lost its beginning.
  void lose_track() {
    open_.clear();
    is_in_gap_ = true;
  }

  void enter(Nanoseconds time, const event::Enter& scope) {
    constexpr std::size_t kKeptSteps = 4;
    const format::Position& position = scope.position;
    if (std::exchange(is_in_gap_, false)) broken_step_ = position.step;
    const bool is_backward = scope.kind == ScopeKind::kBackward;
    // Checkpointing runs modules again in the backward pass.
    const bool is_forward =
        (scope.kind == ScopeKind::kModule && position.phase == Phase::kForward) || scope.kind == ScopeKind::kRegion;
    if ((!is_forward && !is_backward) || position.step == broken_step_) return;
    if (!steps_.contains(position.step) && steps_.size() > kKeptSteps)
      steps_.erase(std::next(steps_.begin(), steps_.begin()->first == wanted_ ? 1 : 0));
    Step& step = steps_[position.step];
    std::vector<Open>& open = open_[scope.thread];
    if (is_forward && step.modules.size() < kMostModules &&
        step.index_of.emplace(position.operation, step.modules.size()).second)
      step.modules.push_back({position.operation, static_cast<int>(open.size()), {}});
    open.push_back({position, time, is_backward});
    if (html::ModuleTree::Use* use = use_of(position); use != nullptr && is_forward) ++use->calls;
  }

  void leave(Nanoseconds time, const event::Leave& scope) {
    const auto thread = open_.find(scope.thread);
    if (thread == open_.end()) return;
    for (std::vector<Open>& open = thread->second; !open.empty() && open.back().position.depth >= scope.depth;
         open.pop_back()) {
      if (html::ModuleTree::Use* use = use_of(open.back().position))
        (open.back().is_backward ? use->backward : use->forward) += time - std::min(time, open.back().time);
    }
  }

  void finish() {
    for (const auto& [thread, scopes] : open_) {
      for (const Open& open : scopes) {
        if (html::ModuleTree::Use* use = use_of(open.position))
          use->unfinished = open.is_backward ? Phase::kBackward : Phase::kForward;
      }
    }
  }

  [[nodiscard]] const std::map<std::uint32_t, Step>& steps() const { return steps_; }
  [[nodiscard]] std::string name_of(NameId id) const {
    return names_.contains(id) ? std::string(shown_name(names_.at(id))) : "?";
  }

  // Whether a module that is not listed for the step was not run in it.
  [[nodiscard]] bool knows(std::uint32_t step) const {
    return steps_.contains(step) || (step == wanted_ && (!broken_step_ || step > *broken_step_));
  }

 private:
  struct Open {
    format::Position position;
    Nanoseconds time;
    bool is_backward;
  };

  html::ModuleTree::Use* use_of(const format::Position& position) {
    const auto step = steps_.find(position.step);
    if (step == steps_.end()) return nullptr;
    const auto index = step->second.index_of.find(position.operation);
    return index != step->second.index_of.end() ? &step->second.modules[index->second].use : nullptr;
  }

  std::optional<std::uint32_t> wanted_;
  std::optional<std::uint32_t> broken_step_;
  bool is_in_gap_ = false;
  std::unordered_map<NameId, std::string> names_;
  std::map<std::uint32_t, Step> steps_;
  std::map<ThreadId, std::vector<Open>> open_;
};

// Keeps a few hundred points of any number, and among them every peak and trough that would be visible.
class Thinner {
 public:
  void add(html::MemoryChart::Point point) {
    constexpr std::size_t kMostPoints = 600;
    place(point);
    while (points_.size() > kMostPoints) {
      slot_ *= 2;
      for (const html::MemoryChart::Point& old : std::exchange(points_, {})) place(old);
    }
  }

  // The last level lasts until `end`.
  std::vector<html::MemoryChart::Point> take(Nanoseconds end) {
    if (!points_.empty()) points_.push_back({end, points_.back().bytes});
    return std::move(points_);
  }

 private:
  // Each slot of time keeps its lowest, its highest and its last.
  void place(html::MemoryChart::Point point) {
    if (!points_.empty()) point.time = std::max(point.time, points_.back().time);
    points_.push_back(point);
    if (points_.size() < 4 || points_[points_.size() - 4].time / slot_ != point.time / slot_) return;
    const auto first = points_.end() - 4;
    const auto [lowest, highest] =
        std::ranges::minmax_element(first, points_.end(), {}, &html::MemoryChart::Point::bytes);
    auto spare = first;
    while (spare == lowest || spare == highest) ++spare;
    points_.erase(spare);
  }

  std::vector<html::MemoryChart::Point> points_;
  Nanoseconds slot_ = 1024;
};

class RankActivity {
 public:
  RankActivity(Rank rank, Nanoseconds start, std::optional<std::uint32_t> step)
      : rank(rank), modules(step), start_(start) {}

  void add(Event&& event) {
    const Nanoseconds since_start = event.time - std::min(event.time, start_);
    latest_ = std::max(latest_, since_start);
    if (const auto* entry = std::get_if<event::Enter>(&event.body)) {
      modules.enter(event.time, *entry);
      is_in_leaf_ = true;
    } else if (const auto* end = std::get_if<event::Leave>(&event.body)) {
      modules.leave(event.time, *end);
      // The host's allocations are not recorded, but each scope knows the most that was live while it ran.
      if (std::exchange(is_in_leaf_, false) && end->peak != 0) host_.add({since_start, end->peak});
    } else if (const auto* allocation = std::get_if<event::Allocation>(&event.body)) {
      const auto [line, is_first] = devices_[allocation->device].try_emplace(allocation->pool);
      const std::uint64_t before = allocation->in_use - static_cast<std::uint64_t>(allocation->bytes);
      if (is_first && allocation->bytes > 0 && before < allocation->in_use) line->second.add({since_start, before});
      line->second.add({since_start, allocation->in_use});
    } else if (auto* name = std::get_if<event::Name>(&event.body)) {
      modules.define(std::move(*name));
    } else if (std::holds_alternative<event::ActivityGap>(event.body)) {
      modules.lose_track();
    }
  }

  void add_charts(bool is_culprit, std::vector<html::MemoryChart>& charts) {
    for (auto& [device, pools] : devices_) {
      html::MemoryChart& chart = charts.emplace_back(html::MemoryChart{rank, device, is_culprit});
      for (auto& [pool, line] : pools) chart.lines.push_back({pool, line.take(latest_)});
    }
    std::vector<html::MemoryChart::Point> on_host = host_.take(latest_);
    if (devices_.empty() && !on_host.empty())
      charts.push_back({rank, std::nullopt, is_culprit, {{Pool::kTensors, std::move(on_host)}}});
  }

  Rank rank;
  ModuleLog modules;

 private:
  Nanoseconds start_;
  Nanoseconds latest_ = 0;
  bool is_in_leaf_ = false;
  Thinner host_;
  std::map<int, std::map<Pool, Thinner>> devices_;
};

// A module that the earlier ranks lack goes after the one that came before it on its own rank.
void merge_modules(const ModuleLog& log, std::uint32_t step, std::size_t column, html::ModuleTree& tree) {
  if (!log.steps().contains(step)) return;
  auto next = tree.rows.begin();
  for (const ModuleLog::Step::Module& module : log.steps().at(step).modules) {
    const std::string name = log.name_of(module.name);
    auto row = next != tree.rows.end() && next->name == name
                   ? next
                   : std::ranges::find(tree.rows, name, &html::ModuleTree::Row::name);
    if (row == tree.rows.end()) {
      while (next != tree.rows.end() && next->depth > module.depth) ++next;
      row = tree.rows.insert(next, {name, module.depth, std::vector<html::ModuleTree::Use>(tree.ranks.size())});
    }
    row->uses[column] = module.use;
    next = std::next(row);
  }
}

html::ModuleTree draw_modules(const PageSubject& subject, const std::vector<RankActivity>& ranks) {
  std::optional<std::uint32_t> step = subject.finding != nullptr ? subject.finding->step : std::nullopt;
  const auto has_step = [&](const RankActivity& own) { return step && own.modules.steps().contains(*step); };
  for (auto own = ranks.begin(); own != ranks.end() && std::ranges::none_of(ranks, has_step); ++own) {
    if (!own->modules.steps().empty()) step = own->modules.steps().rbegin()->first;
  }
  if (!step) return {};
  html::ModuleTree tree{.step = *step != kNoStep ? step : std::nullopt,
                        .module_of_finding = subject.finding != nullptr ? subject.finding->module : std::nullopt};
  std::vector<const ModuleLog*> logs;
  for (const RankActivity& own : ranks) {
    if (logs.size() == kRanksInTree || !own.modules.knows(*step)) continue;
    logs.push_back(&own.modules);
    tree.ranks.push_back(own.rank);
  }
  for (std::size_t column = 0; column < logs.size(); ++column) merge_modules(*logs[column], *step, column, tree);
  tree.is_first_culprit = !tree.ranks.empty() && subject.culprits.contains(tree.ranks.front());
  return tree;
}

}  // namespace

void draw_activity(const PageSubject& subject, html::Views& views) {
  constexpr std::uint64_t kRecords = 400'000;
  // Three ranks fit even if their logs are long.
  ReadBudget budget(kRecords, kRecords / 4);
  std::vector<RankActivity> ranks;
  Ranks unread;
  Ranks cut;
  Nanoseconds start = ~Nanoseconds{0};
  for (const auto& [rank, log] : subject.attempt.logs)
    start = std::min(start, shifted(log.reader.header().created, log.reader.clock_offset()));
  for (const Rank rank : subject.ranks) {
    LogReader reader = subject.attempt.logs.at(rank).reader;
    if (ranks.size() + unread.size() == kRanksInCharts) break;
    // A rank that --ranks left out has recorded no operators, which is not to say that it ran none.
    if (ReadBudget::held(reader, format::Lane::kActivity) == 0) continue;
    RankActivity own(rank, start, subject.finding != nullptr ? subject.finding->step : std::nullopt);
    if (!budget.read(reader, format::Lane::kActivity, [&](Event&& event) { own.add(std::move(event)); })) {
      unread.push_back(rank);
      continue;
    }
    own.modules.finish();
    if (budget.is_cut(reader, format::Lane::kActivity)) cut.push_back(rank);
    own.add_charts(subject.culprits.contains(rank), views.memory);
    ranks.push_back(std::move(own));
  }
  views.memory.resize(std::min(views.memory.size(), kMostCharts));
  views.modules = draw_modules(subject, ranks);
  if (!cut.empty()) {
    views.notes.push_back(
        fmt::format("modules and memory are drawn from the last {} records of {}. `oddrank export` shows all",
                    kRecords / 4, name_ranks(cut)));
  }
  if (ranks.empty() && !unread.empty())
    views.notes.emplace_back("the logs are too long to draw modules and memory. `oddrank export` shows them");
}

}  // namespace oddrank
