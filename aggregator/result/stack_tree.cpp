#include "aggregator/result/stack_tree.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>

#include <set>
#include "aggregator/result/source_map.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kMostBranches = 6;
constexpr std::size_t kMostTreeLines = 60;

struct Branch {
  std::string label;
  Ranks ranks;
  std::list<Branch> branches;
};

std::string label_of(const Frame& frame) {
  constexpr std::size_t kLongestName = 70;
  // The parameters of a C++ function would fill the line.
  const std::size_t parameters = frame.function.starts_with('(') ? std::string::npos : frame.function.find('(');
  const std::string function = frame.function.substr(0, std::min(parameters, kLongestName));
  if (frame.file.empty() && !function.empty() && !frame.is_user_code)
    return fmt::format("{} in {}", frame.binary.substr(frame.binary.rfind('/') + 1), function);
  return short_place(frame) + (function.empty() ? "" : " in " + function);
}

// The user's frames and, of the libraries' within them, the one that was called and the innermost few.
std::vector<std::string> labels_of(const Location& location) {
  constexpr std::size_t kInnermost = 3;
  const std::vector<Frame>& stack = location.stack;
  const std::size_t focus = location.focus.value_or(stack.size());
  std::vector<std::string> labels;
  for (std::size_t index = stack.size(); index-- > focus;) {
    if (index == focus || (stack[index].is_user_code && !stack[index].file.starts_with('<')))
      labels.push_back(label_of(stack[index]));
  }
  std::vector<const Frame*> inner;
  for (std::size_t index = focus; index-- > 0;) {
    if (!stack[index].function.empty()) inner.push_back(&stack[index]);
  }
  for (std::size_t index = 0; index < inner.size(); ++index) {
    const bool is_last_in_python =
        inner[index]->binary.empty() && index + 1 < inner.size() && !inner[index + 1]->binary.empty();
    if (index == 0 || is_last_in_python || index + kInnermost >= inner.size())
      labels.push_back(label_of(*inner[index]));
  }
  return labels;
}

using TreeRows = std::vector<std::pair<std::string, std::string>>;

// Branches are drawn by recursion, and a run of single frames by a loop, so a deep stack takes no deep recursion.
void draw_branches(Branch& trunk, const std::string& indent, TreeRows& rows) {
  Branch* node = &trunk;
  for (; node->branches.size() == 1 && node->branches.front().ranks.size() == node->ranks.size();) {
    node = &node->branches.front();
    rows.emplace_back(rows.empty() ? name_ranks(node->ranks) : "", indent + node->label);
  }
  node->branches.sort([](const Branch& one, const Branch& other) { return one.ranks.size() < other.ranks.size(); });
  std::size_t left = node->branches.size();
  for (std::size_t drawn = 0; Branch & branch : node->branches) {
    // The largest branch is always drawn, since the others are odd only beside it.
    if (--left != 0 && (++drawn > kMostBranches || rows.size() > kMostTreeLines)) {
      if (left == 1) rows.emplace_back("", indent + "+- ...");
      continue;
    }
    rows.emplace_back(name_ranks(branch.ranks), indent + (left != 0 ? "+- " : "`- ") + branch.label);
    draw_branches(branch, indent + (left != 0 ? "|  " : "   "), rows);
  }
}

}  // namespace

std::vector<std::string> draw_stack_tree(const std::vector<Location>& locations) {
  constexpr std::size_t kDeepest = 24;
  Branch root;
  std::set<Rank> drawn;
  for (const Location& location : locations) {
    std::vector<std::string> labels = labels_of(location);
    if (labels.empty() || location.role != LineRole::kActivity || drawn.contains(location.ranks.front())) continue;
    if (labels.size() > kDeepest) {
      labels.erase(labels.begin() + kDeepest / 2, labels.end() - kDeepest / 2);
      labels.insert(labels.begin() + kDeepest / 2, "...");
    }
    drawn.insert(location.ranks.begin(), location.ranks.end());
    Branch* node = &root;
    root.ranks.insert(root.ranks.end(), location.ranks.begin(), location.ranks.end());
    for (std::string& label : labels) {
      const auto known = std::ranges::find(node->branches, label, &Branch::label);
      node = known != node->branches.end() ? &*known : &node->branches.emplace_back(Branch{std::move(label)});
      node->ranks.insert(node->ranks.end(), location.ranks.begin(), location.ranks.end());
    }
  }
  TreeRows rows;
  draw_branches(root, "", rows);
  if (rows.empty()) return {};
  std::size_t width = 0;
  for (const auto& [ranks, frame] : rows) width = std::max(width, ranks.size());
  std::vector<std::string> lines{"The ranks' stacks, outermost first:"};
  for (const auto& [ranks, frame] : rows) lines.push_back(fmt::format("  {:{}}  {}", ranks, width, frame));
  return lines;
}

Ranks minority_of(const std::vector<Location>& locations) {
  if (locations.empty()) return {};
  const auto largest = std::ranges::max_element(locations, {}, [](const Location& row) { return row.ranks.size(); });
  std::set<Rank> others;
  for (const Location& row : locations) others.insert(row.ranks.begin(), row.ranks.end());
  for (const Rank rank : largest->ranks) others.erase(rank);
  return others.size() < largest->ranks.size() ? Ranks(others.begin(), others.end()) : Ranks{};
}

}  // namespace oddrank
