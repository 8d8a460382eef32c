#include "launcher/snapshots/snapshot.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/explain/blockage_wording.h"
#include "aggregator/result/source_map.h"
#include "aggregator/result/stack_tree.h"
#include "launcher/snapshots/stack_reading.h"
#include "report/source_lines.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

using Kind = StackReading::Kind;
using Stack = std::vector<Frame>;

struct Sighting {
  const RankSnapshot* rank;
  const Stack* stack;
  StackReading reading;

  [[nodiscard]] bool is_held() const {
    return reading.kind != Kind::kElsewhere && !rank->has_moved && !rank->is_suspended;
  }
  [[nodiscard]] std::string activity() const {
    if (rank->is_suspended) return "is suspended";
    if (reading.kind == Kind::kElsewhere) return rank->is_at_work || rank->has_moved ? "is busy" : "is elsewhere";
    return (reading.kind == Kind::kInCall ? "is in " : "waits for ") + reading.call;
  }
};

std::string entry_of(const Stack& stack) {
  const std::vector<const Frame*> path = user_frames(stack);
  return path.empty() ? "" : path.front()->function;
}

// A rank is shown by its thread that communicates or, if none does, by the thread that does so on other ranks.
std::vector<Sighting> choose_threads(const Snapshot& snapshot) {
  const auto communicates = [](const Stack& stack) {
    return read_stack(stack).kind != Kind::kElsewhere && !entry_of(stack).empty();
  };
  std::set<std::string> entries;
  for (const RankSnapshot& rank : snapshot.ranks) {
    if (const auto found = std::ranges::find_if(rank.threads, communicates); found != rank.threads.end())
      entries.insert(entry_of(*found));
  }
  static const Stack unknown;
  std::vector<Sighting> sightings;
  for (const RankSnapshot& rank : snapshot.ranks) {
    const auto worth = [&](const Stack& stack) {
      return std::tuple(communicates(stack), entries.contains(entry_of(stack)), !entry_of(stack).empty());
    };
    const Stack* stack = rank.threads.empty() ? &unknown : &*std::ranges::max_element(rank.threads, {}, worth);
    sightings.push_back({&rank, stack, read_stack(*stack)});
  }
  return sightings;
}

std::optional<std::size_t> focus_in(const Stack& stack) {
  auto found = std::ranges::find_if(stack, [](const Frame& frame) {
    return frame.is_user_code && !frame.file.empty() && !frame.file.starts_with('<');
  });
  if (found == stack.end()) found = std::ranges::find_if(stack, &Frame::is_user_code);
  if (found == stack.end())
    found = std::ranges::find_if(stack, [](const Frame& frame) { return frame.binary.empty(); });
  return found != stack.end() ? std::optional(static_cast<std::size_t>(found - stack.begin())) : std::nullopt;
}

std::vector<Location> fold_sightings(const std::vector<Sighting>& sightings) {
  std::vector<Location> rows;
  std::map<std::string, std::size_t> known;
  for (const Sighting& sighting : sightings) {
    const std::optional<std::size_t> focus = focus_in(*sighting.stack);
    const std::string key =
        sighting.activity() + user_path_of(*sighting.stack) + (focus ? short_place((*sighting.stack)[*focus]) : "");
    const auto [entry, is_new] = known.try_emplace(key, rows.size());
    if (is_new) rows.push_back({.activity = sighting.activity(), .stack = *sighting.stack, .focus = focus});
    rows[entry->second].ranks.push_back(sighting.rank->rank);
  }
  for (Location& row : rows) {
    row.activity = agree_with(row.ranks, row.activity);
    if (row.focus) row.source = read_source_line(*row.focused(), ~Nanoseconds{0});
  }
  return rows;
}

class SnapshotJudge {
 public:
  explicit SnapshotJudge(const Snapshot& snapshot) : snapshot_(snapshot), sightings_(choose_threads(snapshot)) {
    finding_.locations = fold_sightings(sightings_);
    for (const Sighting& sighting : sightings_) (sighting.is_held() ? held_ : others_).push_back(sighting.rank->rank);
  }

  Finding judge() {
    if (!snapshot_.gone.empty() && !held_.empty()) {
      word_loss();
    } else if (held_.empty()) {
      word_no_wait();
    } else if (others_.empty()) {
      word_all_waiting();
    } else {
      word_stall();
    }
    finding_.put_culprits_first();
    add_blockages();
    std::ranges::move(draw_stack_tree(finding_.locations), std::back_inserter(finding_.details));
    if (!snapshot_.are_ranks_known) finding_.culprits.clear();
    return std::move(finding_);
  }

 private:
  template <class Predicate>
  [[nodiscard]] bool is_everyone(Predicate is_so) const {
    return std::ranges::all_of(sightings_, is_so);
  }
  [[nodiscard]] std::string duration() const {
    return snapshot_.watched != 0 ? " for " + describe_duration(snapshot_.watched) : "";
  }
  [[nodiscard]] std::string name(const Ranks& ranks) const {
    if (snapshot_.are_ranks_known || ranks.size() != 1) return name_ranks(ranks);
    const int process = std::ranges::find(snapshot_.ranks, ranks.front(), &RankSnapshot::rank)->process;
    return process != 0 ? fmt::format("process {}", process) : "one process";
  }
  void set_severity(bool is_proved) {
    finding_.severity = is_proved || snapshot_.has_timed_out ? Severity::kError : Severity::kNote;
  }

  void word_loss() {
    finding_.kind = FindingKind::kRankFailure;
    finding_.culprits = snapshot_.gone;
    set_severity(others_.empty() && is_everyone([](const Sighting& one) { return one.reading.kind == Kind::kInCall; }));
    finding_.message =
        fmt::format("{} {}, while {} {}", name_ranks(snapshot_.gone), agree_with(snapshot_.gone, "has ended"),
                    name_ranks(held_), agree_with(held_, "waits"));
    finding_.hint =
        "see the output of the rank that has ended. It may have failed, or have run out of work before the others.";
    finding_.locations.push_back({.ranks = snapshot_.gone, .activity = agree_with(snapshot_.gone, "has ended")});
  }

  void word_no_wait() {
    const bool is_still =
        is_everyone([](const Sighting& one) { return !one.rank->has_moved && !one.rank->is_at_work; });
    finding_.severity = is_still && snapshot_.has_timed_out ? Severity::kError : Severity::kNote;
    if (!is_still) {
      finding_.message = "the ranks are at work, and none waits for another";
      finding_.hint = "if the job seems stuck all the same, look for a loop that does not end.";
      return;
    }
    finding_.culprits = minority_of(finding_.locations);
    finding_.message = snapshot_.watched != 0 ? "nothing has moved on any rank" + duration()
                                              : "no rank is in a call that communicates";
    if (!finding_.culprits.empty())
      finding_.message += fmt::format(", and {} {}", name(finding_.culprits),
                                      agree_with(finding_.culprits, "is elsewhere than the rest"));
    finding_.hint = "look at what the innermost frames wait for.";
  }

  void word_all_waiting() {
    const bool is_whole = std::ssize(sightings_) == snapshot_.world_size;
    const bool is_in_calls = is_everyone([](const Sighting& one) { return one.reading.kind == Kind::kInCall; });
    const bool is_in_messages = is_everyone(
        [](const Sighting& one) { return one.reading.call.ends_with("end") || one.reading.call.ends_with("ecv"); });
    const bool is_at_one_place = finding_.locations.size() == 1;
    // A loop of collectives that spin looks the same at every moment.
    const bool may_be_looping =
        is_at_one_place && !is_in_messages && !is_everyone([](const Sighting& one) { return !one.rank->is_at_work; });
    set_severity(is_whole && is_in_calls && snapshot_.watched != 0 && !may_be_looping);
    if (finding_.severity == Severity::kError && is_whole) finding_.kind = FindingKind::kDeadlock;
    finding_.culprits = minority_of(finding_.locations);
    finding_.message = fmt::format(
        "{} waited{}", is_whole ? "every rank has" : name_ranks(held_) + " " + agree_with(held_, "has"), duration());
    if (!finding_.culprits.empty())
      finding_.message += fmt::format(", {} in another call than the rest", name(finding_.culprits));
    if (is_at_one_place) finding_.message += ", all at one line";
    finding_.hint = !is_whole         ? "the odd one may be among the ranks whose stacks are missing."
                    : is_at_one_place ? "stacks show neither a call's arguments nor how often it was made. Run the job "
                                        "under `oddrank run`, or try `oddrank attach --flight-recorder`."
                                      : "all members of a group must make the same calls in the same order. Look at "
                                        "the line where the stacks part.";
  }

  void word_stall() {
    set_severity(false);
    // One rank that waits for many is more likely in a call that it alone makes.
    const bool is_waiter_odd = held_.size() < others_.size() && minority_of(finding_.locations) == held_;
    finding_.culprits = is_waiter_odd ? held_ : others_;
    finding_.message = is_waiter_odd
                           ? fmt::format("only {} {}{}, while the others are elsewhere", name(held_),
                                         agree_with(held_, "has waited"), duration())
                           : fmt::format("{} {} while {} {}{}", name(others_), agree_with(others_, "is elsewhere"),
                                         name(held_), agree_with(held_, "has waited"), duration());
    finding_.hint = "the stack shows where the time goes. If that work is meant to take so long, nothing is wrong.";
  }

  void add_blockages() {
    constexpr std::size_t kMostSentences = 4;
    for (const RankSnapshot& rank : snapshot_.ranks) {
      if (finding_.details.size() >= kMostSentences || std::ranges::binary_search(held_, rank.rank)) continue;
      for (const Blockage& blockage : rank.blockages) {
        finding_.details.push_back(fmt::format("Rank {} {}.", rank.rank, describe_blockage(blockage)));
        finding_.hint = hint_on_blockage(blockage.what);
      }
      if (!rank.gil_holder.empty())
        finding_.details.push_back(fmt::format("Rank {} waits for Python's GIL, which another thread holds at {}.",
                                               rank.rank, rank.gil_holder));
    }
  }

  const Snapshot& snapshot_;
  std::vector<Sighting> sightings_;
  Ranks held_;
  Ranks others_;
  Finding finding_{.kind = FindingKind::kStall};
};

}  // namespace

Report report_on(Snapshot snapshot, const std::vector<std::string>& libraries) {
  std::ranges::sort(snapshot.ranks, {}, &RankSnapshot::rank);
  std::ranges::sort(snapshot.gone);
  std::set<Rank> seen(snapshot.gone.begin(), snapshot.gone.end());
  for (RankSnapshot& rank : snapshot.ranks) {
    seen.insert(rank.rank);
    for (Stack& stack : rank.threads) {
      for (Frame& frame : stack)
        frame.is_user_code &=
            std::ranges::none_of(libraries, [&](const std::string& root) { return frame.file.starts_with(root); });
    }
  }
  Report report{.job = {snapshot.command, snapshot.directory, snapshot.world_size, 1, std::nullopt, Stop::kStillRunning,
                        Basis::kStacks},
                .findings = {SnapshotJudge(snapshot).judge()}};
  Ranks missing;
  for (Rank rank = 0; rank < snapshot.world_size; ++rank) {
    if (!seen.contains(rank)) missing.push_back(rank);
  }
  if (!missing.empty()) report.coverage.add_gap(fmt::format("the stacks of {} are missing", name_ranks(missing)));
  for (std::string& note : snapshot.notes) report.coverage.add_gap(std::move(note));
  report.coverage.add_gap(
      "stacks say where the ranks are, but not which calls they have made, nor whether a wait will end");
  return report;
}

}  // namespace oddrank
