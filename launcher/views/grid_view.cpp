#include <fmt/format.h>

#include "launcher/views/call_views.h"
#include "tracer/log/selection.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

using html::CellState;

constexpr int kMostUnfoldedMembers = 8;
constexpr std::size_t kMostRows = 24;
constexpr std::size_t kMostGrids = 8;

CellState state_of(const CallSpan& call) {
  return call.ending == Ending::kOpen                                          ? CellState::kUnfinished
         : call.ending == Ending::kFailed || call.ending == Ending::kWithdrawn ? CellState::kFailed
                                                                               : CellState::kMade;
}

bool has_trouble(const CallSpanPtr& call) { return state_of(*call) != CellState::kMade; }

class GridBuilder {
 public:
  GridBuilder(const PageSubject& subject, const RecentCalls& recent, const Group& group)
      : subject_(subject), recent_(recent), group_(group), members_(recent.groups().at(&group)) {}

  html::Grid build() {
    html::Grid grid{name_group(group_), group_.size()};
    choose_columns(grid);
    fold_members();
    std::ranges::stable_sort(folds_, {}, [&](const Fold& fold) {
      return std::pair(!fold.is_culprit, group_.size() > kMostUnfoldedMembers ? fold.ranks.size() : 0);
    });
    // The largest fold is what the others are compared with, so it stays.
    while (folds_.size() > kMostRows) {
      const Ranks& ranks = std::prev(folds_.end(), 2)->ranks;
      Ranks& others = remarks_["made other calls, in too many ways to draw"];
      others.insert(others.end(), ranks.begin(), ranks.end());
      folds_.erase(std::prev(folds_.end(), 2));
    }
    for (const Fold& fold : folds_) grid.rows.push_back({fold.ranks, fold.is_culprit});
    for (std::uint64_t sequence = first_; sequence <= last_; ++sequence) fill_column(grid, sequence);
    for (auto& [remark, ranks] : remarks_) grid.rows.push_back({.ranks = std::move(ranks), .remark = remark});
    for (html::Grid::Row& row : grid.rows) std::ranges::sort(row.ranks);
    return grid;
  }

 private:
  // Members that would have the same row.
  struct Fold {
    int index;
    bool is_culprit;
    Ranks ranks;
  };

  void choose_columns(html::Grid& grid) {
    const CallSpan& any = *members_.begin()->second.calls.back();
    const std::uint64_t shift = call_number(any) - any.sequence;
    std::uint64_t focus = ~std::uint64_t{0} - kColumnsAfterFocus;
    std::uint64_t oldest = focus;
    for (const auto& [index, window] : members_) {
      oldest = std::min(oldest, window.calls.front()->sequence);
      last_ = std::max(last_, window.calls.back()->sequence);
      const auto trouble = std::ranges::find_if(window.calls, has_trouble);
      if (trouble != window.calls.end()) focus = std::min(focus, (*trouble)->sequence);
    }
    if (recent_.is_of_finding(group_) && *subject_.finding->call_number - shift >= oldest) {
      grid.call_of_finding = subject_.finding->call_number;
      focus = *grid.call_of_finding - shift;
    }
    last_ = std::min(last_, focus + kColumnsAfterFocus);
    first_ = std::max(oldest, last_ - std::min(last_, kGridColumns - 1));
    for (std::uint64_t sequence = first_; sequence <= last_; ++sequence) grid.call_numbers.push_back(sequence + shift);
  }

  [[nodiscard]] const CallSpan* call_of(int index, std::uint64_t sequence) const {
    const auto window = members_.find(index);
    return window != members_.end() ? window->second.find(sequence) : nullptr;
  }

  [[nodiscard]] CellState state_at(int index, std::uint64_t sequence) const {
    if (const CallSpan* call = call_of(index, sequence)) return state_of(*call);
    return recent_.has_not_reached(group_, index, sequence) ? CellState::kAbsent : CellState::kUnknown;
  }

  [[nodiscard]] std::uint64_t signature_at(int index, std::uint64_t sequence) const {
    const CallSpan* call = call_of(index, sequence);
    return call != nullptr ? signature_of(*call) : 0;
  }

  void fold_members() {
    std::unordered_map<std::uint64_t, std::size_t> known;
    for (int index = 0; index < group_.size(); ++index) {
      const Rank rank = group_.member(index);
      if (rank == kUnknownRank) continue;
      if (recent_.of(rank) == nullptr) {
        remarks_[subject_.attempt.logs.contains(rank) ? "not read for this page" : "no log"].push_back(rank);
        continue;
      }
      const bool is_culprit = subject_.culprits.contains(rank);
      std::uint64_t key =
          mix(mix(0, is_culprit ? 1 : 0), group_.size() > kMostUnfoldedMembers ? 0U : static_cast<unsigned>(index));
      for (std::uint64_t sequence = first_; sequence <= last_; ++sequence) {
        key = mix(mix(key, signature_at(index, sequence)), static_cast<std::uint64_t>(state_at(index, sequence)));
        if (const CallSpan* call = call_of(index, sequence)) key = mix(key, recent_.place_of(*call));
      }
      const auto [fold, is_new] = known.try_emplace(key, folds_.size());
      if (is_new) folds_.push_back({index, is_culprit, {}});
      folds_[fold->second].ranks.push_back(rank);
    }
  }

  [[nodiscard]] std::string describe(const Call& call, const Fold& fold) const {
    // In a folded row, operands other than the shared data may differ from rank to rank.
    const bool is_shared = fold.ranks.size() == 1 ||
                           std::ranges::count(call.operands, Role::kData, &Operand::role) == std::ssize(call.operands);
    std::string text = describe_call(call) + (is_shared ? "" : fmt::format(" (on rank {})", call.rank));
    if (call.module != nullptr && !module_path(*call.module).empty())
      text += fmt::format(", {} ({})", module_path(*call.module), name_in(kPhaseNames, call.phase));
    return recent_.place_of(call).empty() ? text : text + ", " + recent_.place_of(call);
  }

  // Calls may differ and yet be legal, so only a finding makes a cell odd.
  void fill_column(html::Grid& grid, std::uint64_t sequence) const {
    std::map<std::uint64_t, std::size_t> votes;
    for (const Fold& fold : folds_) {
      if (!fold.is_culprit && state_at(fold.index, sequence) != CellState::kUnknown)
        votes[signature_at(fold.index, sequence)] += fold.ranks.size();
    }
    const auto usual = std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
    const std::uint64_t number = grid.call_numbers[sequence - first_];
    const bool is_tie = subject_.culprits.empty() && votes.size() > 1;
    for (std::size_t row = 0; row < folds_.size(); ++row) {
      const Fold& fold = folds_[row];
      html::Grid::Cell& cell = grid.rows[row].cells.emplace_back(html::Grid::Cell{state_at(fold.index, sequence)});
      if (const CallSpan* call = call_of(fold.index, sequence)) cell = {cell.state, call->op, describe(*call, fold)};
      const bool differs = usual != votes.end() && signature_at(fold.index, sequence) != usual->first;
      const bool is_suspect = grid.call_of_finding ? number > *grid.call_of_finding : cell.state == CellState::kAbsent;
      cell.is_odd =
          cell.state != CellState::kUnknown &&
          (number == grid.call_of_finding ? fold.is_culprit || is_tie : fold.is_culprit && differs && is_suspect);
    }
  }

  const PageSubject& subject_;
  const RecentCalls& recent_;
  const Group& group_;
  const RecentCalls::Members& members_;
  std::uint64_t first_ = 0;
  std::uint64_t last_ = 0;
  std::vector<Fold> folds_;
  std::map<std::string, Ranks> remarks_;
};

}  // namespace

void draw_grids(const PageSubject& subject, const RecentCalls& recent, html::Views& views) {
  // Groups are sorted by importance. The time only breaks ties, so that the order is always the same.
  std::vector<std::pair<std::tuple<bool, bool, bool, int, Nanoseconds>, const Group*>> groups;
  for (const auto& [group, members] : recent.groups()) {
    const auto any_call = [&, &members = members](auto is_wanted) {
      return std::ranges::any_of(
          members, [&](const auto& member) { return std::ranges::any_of(member.second.calls, is_wanted); });
    };
    const bool is_troubled = subject.finding != nullptr && any_call(has_trouble);
    if (!is_troubled && !any_call([](const CallSpanPtr& call) { return !is_housekeeping(call->op); })) continue;
    const bool has_culprit = !subject.culprits.empty() && group->contains(*subject.culprits.begin());
    groups.push_back({{!recent.is_of_finding(*group), !is_troubled, !has_culprit, -group->size(),
                       members.begin()->second.calls.front()->time},
                      group});
  }
  std::ranges::sort(groups);
  if (groups.size() > kMostGrids) {
    views.notes.push_back(fmt::format("the page draws {} of {} groups", kMostGrids, groups.size()));
    groups.resize(kMostGrids);
  }
  for (const auto& [importance, group] : groups) views.grids.push_back(GridBuilder(subject, recent, *group).build());
}

}  // namespace oddrank
