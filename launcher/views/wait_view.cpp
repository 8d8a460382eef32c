#include <fmt/format.h>

#include "launcher/views/call_views.h"
#include "report/formats.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kMostNodes = 8;

const Location* location_of(const Finding& finding, Rank rank) {
  // A row with a time describes a call, and is preferred. A row without may only say where the rank waits for the call.
  const Location* found = nullptr;
  for (const Location& row : finding.locations) {
    if ((found == nullptr || (found->time == 0 && row.time != 0)) && std::ranges::binary_search(row.ranks, rank))
      found = &row;
  }
  return found;
}

std::string place_in(const Report& report, const Location* location) {
  return location != nullptr && location->focus ? describe_place(report, *location->focused()) : "";
}

class WaitDiagramBuilder {
 public:
  WaitDiagramBuilder(const PageSubject& subject, const RecentCalls& recent) : subject_(subject), recent_(recent) {
    std::map<std::tuple<const Group*, std::uint64_t, std::string, bool>, std::size_t> known;
    for (const Rank rank : subject.ranks) {
      if (recent.of(rank) == nullptr) continue;
      Standstill still = standstill_of(rank);
      const bool is_in_collective = still.call != nullptr && is_collective(still.call->op);
      const auto [entry, is_new] =
          known.try_emplace({still.call != nullptr ? still.call->group : nullptr,
                             is_in_collective ? mix(still.call->sequence, signature_of(*still.call)) : 0,
                             (is_in_collective ? "" : still.node.activity) + still.node.place, still.node.is_culprit},
                            folds_.size());
      if (is_new) folds_.push_back(std::move(still));
      folds_[fold_of_[rank] = entry->second].node.ranks.push_back(rank);
    }
  }

  html::WaitDiagram build() {
    // Depth first, so that the ranks of a cycle come in its order.
    for (const Rank rank : subject_.ranks) {
      if (fold_of_.contains(rank) && folds_[fold_of_[rank]].call != nullptr) visit(fold_of_[rank]);
    }
    for (std::size_t fold = 0; fold < folds_.size(); ++fold) {
      if (folds_[fold].call != nullptr && !drawn_.contains(fold))
        diagram_.ranks_left_out += folds_[fold].node.ranks.size();
    }
    return std::move(diagram_);
  }

 private:
  // Ranks that are in the same call, or in none.
  struct Standstill {
    const CallSpan* call;
    html::WaitDiagram::Node node;
  };

  [[nodiscard]] Standstill standstill_of(Rank rank) const {
    const CallSpan* call = recent_.of(rank)->obstacle.get();
    const Location* location = location_of(*subject_.finding, rank);
    const bool is_culprit = subject_.culprits.contains(rank);
    if (call == nullptr)
      return {call,
              {{},
               location != nullptr ? location->activity : "in no call",
               place_in(subject_.report, location),
               is_culprit}};
    std::string place =
        is_collective(call->op) ? fmt::format("{} #{}", name_group(*call->group), call_number(*call)) : "";
    const bool is_there = location != nullptr && location->subject == describe_call(*call);
    const std::string line =
        recent_.place_of(*call).empty() && is_there ? place_in(subject_.report, location) : recent_.place_of(*call);
    return {call, {{}, describe_call(*call), place + (place.empty() || line.empty() ? "" : ", ") + line, is_culprit}};
  }

  // The folds that the call waits for, and whether they have come with another call.
  [[nodiscard]] std::pair<std::set<std::size_t>, bool> awaited_by(const CallSpan& call) const {
    std::set<std::size_t> absent;
    const Group& group = *call.group;
    if (!is_collective(call.op)) {
      if (call.peer >= 0 && fold_of_.contains(group.member(call.peer)))
        absent.insert(fold_of_.at(group.member(call.peer)));
      return {absent, false};
    }
    std::set<std::size_t> unlike;
    const auto members = recent_.groups().find(&group);
    for (int index = 0; index < group.size() && members != recent_.groups().end(); ++index) {
      const auto fold = fold_of_.find(group.member(index));
      if (fold == fold_of_.end()) continue;
      if (recent_.has_not_reached(group, index, call.sequence)) absent.insert(fold->second);
      const auto window = members->second.find(index);
      const CallSpan* other = window != members->second.end() ? window->second.find(call.sequence) : nullptr;
      if (other == nullptr) continue;
      if (signature_of(*other) != signature_of(call)) unlike.insert(fold->second);
      // On a device, a call that has been made may be queued behind another group's.
      const CallSpan* obstacle = recent_.of(other->rank)->obstacle.get();
      if (other->ending == Ending::kOpen && other->has(call_flags::kOnDevice) && obstacle != nullptr &&
          obstacle->group != &group && obstacle->time < other->time)
        absent.insert(fold->second);
    }
    return {absent.empty() ? unlike : absent, absent.empty()};
  }

  std::optional<std::size_t> visit(std::size_t fold) {
    if (drawn_.contains(fold)) return drawn_[fold];
    if (drawn_.size() == kMostNodes) return std::nullopt;
    const std::size_t node = drawn_[fold] = diagram_.nodes.size();
    diagram_.nodes.push_back(folds_[fold].node);
    if (folds_[fold].call == nullptr) return node;
    const auto [awaited, is_mismatch] = awaited_by(*folds_[fold].call);
    for (const std::size_t other : awaited) {
      if (const std::optional<std::size_t> target = visit(other))
        diagram_.edges.push_back({node, *target, is_mismatch});
    }
    return node;
  }

  const PageSubject& subject_;
  const RecentCalls& recent_;
  std::vector<Standstill> folds_;
  std::map<Rank, std::size_t> fold_of_;
  std::map<std::size_t, std::size_t> drawn_;  // each fold's node
  html::WaitDiagram diagram_;
};

}  // namespace

html::WaitDiagram draw_waits(const PageSubject& subject, const RecentCalls& recent) {
  const Finding* finding = subject.finding;
  if (finding == nullptr || (finding->severity != Severity::kError && finding->kind != FindingKind::kStall)) return {};
  html::WaitDiagram diagram = WaitDiagramBuilder(subject, recent).build();
  std::ranges::stable_sort(diagram.edges, {}, &html::WaitDiagram::Edge::from);
  return diagram;
}

html::WaitDiagram draw_cycle(const Report& report, const Finding& finding) {
  html::WaitDiagram diagram;
  const std::size_t drawn = std::min(finding.cycle.size(), kMostNodes);
  for (std::size_t index = 0; index < drawn; ++index) {
    const Location* location = location_of(finding, finding.cycle[index]);
    diagram.nodes.push_back(
        {{finding.cycle[index]}, location != nullptr ? location->activity : "a call", place_in(report, location)});
    if (const std::size_t next = (index + 1) % finding.cycle.size(); next < drawn)
      diagram.edges.push_back({index, next, false});
  }
  diagram.ranks_left_out = finding.cycle.size() - drawn;
  return diagram;
}

}  // namespace oddrank
