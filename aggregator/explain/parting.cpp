#include "aggregator/explain/parting.h"

#include <fmt/format.h>

#include <algorithm>

#include <span>
#include "aggregator/explain/explanations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

using FramePath = std::vector<const Frame*>;

std::size_t shared_length(const FramePath& one, const FramePath& other) {
  const auto is_same = [](const Frame* first, const Frame* second) { return is_same_place(*first, *second); };
  return static_cast<std::size_t>(std::ranges::mismatch(one, other, is_same).in1 - one.begin());
}

// The frames of frameworks, outermost first. PyTorch's own differ with every call.
FramePath framework_frames(const std::vector<Frame>& stack) {
  FramePath path;
  for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
    const auto is_in = [&](std::string_view part) { return frame->file.find(part) != std::string::npos; };
    if (frame->binary.empty() && !is_in("/torch/") && (is_in("-packages/") || !is_in("/lib/python3.")))
      path.push_back(&*frame);
  }
  return path;
}

// `path` begins where the stacks part, and `rival` is the other stack's frame there.
void find_condition(const Evidence& evidence, std::span<const Frame* const> path, const Frame* rival,
                    Parting::Side& side) {
  const bool is_one_function =
      rival != nullptr && rival->file == path.front()->file && rival->function == path.front()->function;
  const std::vector<Condition> shared =
      is_one_function ? conditions_around(evidence, *rival) : std::vector<Condition>{};
  for (const Frame* frame : path) {
    for (const Condition& condition : conditions_around(evidence, *frame)) {
      const bool is_at_parting = frame == path.front() && is_one_function;
      if (is_at_parting && std::ranges::count(shared, condition.arm, &Condition::arm) != 0) break;
      if (condition.is_on_rank() || (is_at_parting && !side.condition))
        std::tie(side.decided, side.condition) = std::tie(frame, condition);
      if (condition.is_on_rank()) return;
    }
  }
}

// The function that the stack's thread was started with. Empty for the main thread.
std::string thread_entry_of(const std::vector<Frame>& stack) {
  const auto starts_thread = [](const Frame& frame) {
    return frame.function == "start_thread" ||
           (frame.file.ends_with("/threading.py") && frame.function == "_bootstrap");
  };
  if (std::ranges::none_of(stack, starts_thread)) return "";
  const FramePath path = user_frames(stack);
  return path.empty() ? "a library" : path.front()->function;
}

bool explain_race(const Location& one, const Location& other, Finding& finding) {
  const std::array entries{thread_entry_of(one.stack), thread_entry_of(other.stack)};
  if (entries[0] == entries[1] || one.time == 0 || other.time == 0 || !finding.call_number) return false;
  const auto name = [](const std::string& entry) {
    return entry.empty() ? "the main thread" : "the thread of " + entry;
  };
  finding.details = {fmt::format("Two threads race on {}: on {} this call came from {}, and on {} from {}.",
                                 finding.group.value_or("a group"), name_ranks(one.ranks), name(entries[0]),
                                 name_ranks(other.ranks), name(entries[1]))};
  finding.hint =
      "collectives pair up by their order alone, which threads do not keep. Give each thread a group of its own.";
  return true;
}

Location row_at(const Location& row, const Frame* frame, LineRole role, std::string activity) {
  const auto first = row.stack.begin() + (frame - row.stack.data());
  return {
      .ranks = row.ranks, .activity = std::move(activity), .stack = {first, row.stack.end()}, .focus = 0, .role = role};
}

Location branch_row(const Location& row, const Frame* frame, const Condition& condition) {
  Location branch = row_at(row, frame, LineRole::kBranch, "decided by");
  branch.stack.front().line = condition.line;
  return branch;
}

bool is_about_calls(const Finding& finding) {
  return finding.kind == FindingKind::kCollectiveMismatch || finding.kind == FindingKind::kArgumentMismatch ||
         finding.kind == FindingKind::kOrderMismatch || finding.kind == FindingKind::kMissingCollective ||
         finding.kind == FindingKind::kDeadlock;
}

}  // namespace

std::optional<std::size_t> Parting::chosen_side() const {
  const auto is_chosen = [](const Side& side) { return side.condition && side.condition->singles_out_a_rank(); };
  if (is_by_design() || std::ranges::none_of(sides, is_chosen)) return std::nullopt;
  return is_chosen(sides[0]) ? 0 : 1;
}

bool Parting::is_by_design() const {
  return std::ranges::all_of(sides, [](const Side& side) { return side.condition && side.condition->is_on_rank(); });
}

Parting find_parting(const Evidence& evidence, const std::vector<Frame>& one, const std::vector<Frame>& other) {
  std::array paths{user_frames(one), user_frames(other)};
  std::size_t depth = shared_length(paths[0], paths[1]);
  Parting parting{.is_in_library = depth == paths[0].size() && depth == paths[1].size()};
  if (parting.is_in_library) {
    paths = {framework_frames(one), framework_frames(other)};
    depth = shared_length(paths[0], paths[1]);
  }
  const auto frame_of = [&](std::size_t side) {
    return depth < paths.at(side).size() ? paths.at(side)[depth] : nullptr;
  };
  for (std::size_t side = 0; side < 2; ++side) {
    parting.sides.at(side).frame = frame_of(side);
    if (frame_of(side) != nullptr && !parting.is_in_library)
      find_condition(evidence, std::span(paths.at(side)).subspan(depth), frame_of(1 - side), parting.sides.at(side));
  }
  return parting;
}

Parting find_parting(const Evidence& evidence, const Call& one, const Call& other) {
  return find_parting(evidence, evidence.sources.frames(*one.site), evidence.sources.frames(*other.site));
}

void trace_to_parting(const Evidence& evidence, Finding& finding) {
  std::vector<Location>& rows = finding.locations;
  // The two ends of a message are in different places by design.
  if (rows.empty() || !(finding.kind == FindingKind::kStall || is_about_calls(finding)) ||
      (finding.group && !finding.call_number))
    return;
  const auto is_rival = [&](const Location& row) {
    return !std::ranges::binary_search(row.ranks, rows.front().ranks.front()) &&
           std::ranges::count(finding.culprits, row.ranks.front()) == 0;
  };
  const auto rival = std::ranges::find_if(rows, is_rival);
  if (rival == rows.end() ||
      (finding.kind == FindingKind::kStall && (rival->stack.empty() || rows.front().stack.empty())) ||
      (is_about_calls(finding) && explain_race(rows.front(), *rival, finding)))
    return;

  const std::array<const Location*, 2> pair{&rows.front(), &*rival};
  const Parting parting = find_parting(evidence, pair[0]->stack, pair[1]->stack);
  std::vector<Location> added;
  for (std::size_t index = 0; index < 2; ++index) {
    const Location& row = *pair.at(index);
    const Parting::Side& side = parting.sides.at(index);
    if (side.frame != nullptr && row.focus && !is_same_place(*side.frame, *row.focused()) &&
        !pair.at(1 - index)->stack.empty())
      added.push_back(
          row_at(row, side.frame, LineRole::kParting, parting.is_in_library ? "went on through" : "called from"));
  }
  const std::optional<std::size_t> chosen = parting.chosen_side();
  const std::size_t deciding = chosen.value_or(parting.sides[0].condition ? 0 : 1);
  const Parting::Side& side = parting.sides.at(deciding);
  const bool is_missing = finding.kind == FindingKind::kMissingCollective;
  if (side.condition && (side.condition->is_on_rank() || (is_missing && pair.at(deciding)->time != 0))) {
    added.push_back(branch_row(*pair.at(deciding), side.decided, *side.condition));
  } else if (const Frame* missed = parting.sides[1].frame; is_missing && missed != nullptr && pair[1]->time != 0) {
    if (const std::optional<Condition> guard = guard_before(evidence, *missed); guard && !finding.culprits.empty()) {
      added.push_back(branch_row(*pair[1], missed, *guard));
      added.back().ranks = finding.culprits;
    }
  }
  // A rank that has timed out in a collective of its own has waited for peers that were never going to come.
  const bool has_waited_alone = finding.kind == FindingKind::kStall && finding.severity == Severity::kError &&
                                finding.call_number && chosen == std::optional<std::size_t>(1);
  if (((finding.culprits.empty() && is_about_calls(finding)) || has_waited_alone) && chosen &&
      pair.at(*chosen)->ranks.size() == 1) {
    finding.culprits = pair.at(*chosen)->ranks;
    if (has_waited_alone)
      finding.message = fmt::format("only {} makes this call: {}", name_ranks(finding.culprits), finding.message);
    finding.hint = fmt::format(
        "only rank {} runs this code, but all ranks must make its collectives. Move it out of the condition.",
        finding.culprits.front());
    if (*chosen == 1) std::rotate(rows.begin(), rival, std::next(rival));
  }
  std::ranges::move(added, std::back_inserter(rows));
}

}  // namespace oddrank
