// Ranks that wait for each other in a cycle.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kShownLinks = 6;

struct Link {
  Rank from;
  Rank to;
  const WaitEdge* edge;
};

std::optional<Link> link_from(const WaitGraph& graph, Rank rank) {
  for (const WaitEdge* edge : graph.unmet_edges(rank)) {
    // After a gap in a log, only a wait that has lasted shows that its counterpart is not in the gap.
    if (!edge->is_certain && graph.waited(rank) < kSecond) continue;
    for (const Rank peer : *edge->ranks) {
      if (graph.is_stuck(peer) && (peer != rank || edge->ranks->size() == 1)) return Link{rank, peer, edge};
    }
  }
  return std::nullopt;
}

std::vector<Link> find_cycle(const WaitGraph& graph) {
  std::set<Rank> visited;
  for (const Rank start : graph.stuck_ranks()) {
    std::vector<Link> path;
    for (Rank rank = start; visited.insert(rank).second; rank = path.back().to) {
      const std::optional<Link> link = link_from(graph, rank);
      if (!link) break;
      path.push_back(*link);
    }
    const auto first = path.empty() ? path.end() : std::ranges::find(path, path.back().to, &Link::from);
    if (first != path.end()) return {first, path.end()};
  }
  return {};
}

// The cycle, and every stuck rank that it needs. A wildcard or a collective can wait for several.
Ranks knot_around(const WaitGraph& graph, Ranks knot) {
  std::set<Rank> seen(knot.begin(), knot.end());
  std::set<const Ranks*> followed;
  for (std::size_t index = 0; index < knot.size(); ++index) {
    for (const WaitEdge* edge : graph.unmet_edges(knot[index])) {
      if (!followed.insert(edge->ranks.get()).second) continue;
      std::ranges::copy_if(*edge->ranks, std::back_inserter(knot),
                           [&](Rank peer) { return graph.is_stuck(peer) && seen.insert(peer).second; });
    }
  }
  return knot;
}

std::string draw(const Ranks& cycle) {
  const auto shown = std::span(cycle).first(std::min(cycle.size(), 2 * kShownLinks));
  return fmt::format("Cycle: rank {}{} -> {}", fmt::join(shown, " -> "),
                     shown.size() < cycle.size() ? fmt::format(" -> ... -> {}", cycle.back()) : "", cycle.front());
}

bool are_backends_of_one_group(const Call& one, const Call& other) {
  return one.group != other.group && one.group->name == other.group->name &&
         one.has(call_flags::kOnDevice) != other.has(call_flags::kOnDevice);
}

std::string hint_for(const std::vector<Link>& cycle) {
  const auto all = [&](auto is_wanted) {
    return std::ranges::all_of(cycle, [&](const Link& link) { return is_wanted(outermost(*link.edge->call).op); });
  };
  const std::string_view cure = outermost(*cycle.front().edge->call).library().cure_for_crossed_messages;
  if (all(is_joining)) return "all members must pass the same unique id, and create their communicators in one order.";
  if (!all([](Op op) { return !is_leaving(op); })) {
    return "NCCL ends a communicator only together with its other members. End communicators in one order on all "
           "ranks, after their last use.";
  }
  if (cycle.size() == 2 &&
      are_backends_of_one_group(outermost(*cycle[0].edge->call), outermost(*cycle[1].edge->call))) {
    return "tensors on the CPU and on a GPU go to different backends, which never meet. Move them to one kind of "
           "device, or use the two in one order.";
  }
  if (cycle.size() == 1 && cycle.front().edge->call->group->repeats_ranks()) {
    return "a thread that drives several devices must put their calls between ncclGroupStart and ncclGroupEnd.";
  }
  if (all([](Op op) { return op == Op::kBufferedSend; }))
    return "MPI_Buffer_detach waits until its messages have been received. Receive first.";
  if (all(is_send))
    return fmt::format("a send may block until its receive is posted; small messages hide this by being buffered. {}",
                       cure);
  if (all(is_receive)) return fmt::format("every rank receives before it sends. {}", cure);
  if (all([](Op op) { return op == Op::kConnectGroup; })) return "create groups in the same order on all ranks.";
  if (all(is_collective)) return "ranks that share groups must use them in the same order, and none may skip a call.";
  if (all([](Op op) { return !is_collective(op); }))
    return "these sends and receives do not fit each other. Compare their tags, peers and groups, and their order.";
  return "one rank is in a collective while another still waits to exchange a message with it. Compare the order on "
         "both.";
}

}  // namespace

std::optional<Finding> find_reliance_on_buffering(const Evidence& evidence) {
  const Calls& cycle = evidence.job.replay().cycle();
  if (cycle.empty()) return std::nullopt;
  Finding finding{.kind = FindingKind::kDeadlock, .severity = Severity::kWarning, .cycle = ranks_of(cycle)};
  finding.message = fmt::format("{} got past {} only because MPI buffered the data", name_ranks(finding.cycle),
                                cycle.size() == 1 ? "this call" : "these calls");
  finding.details.push_back(draw(finding.cycle));
  finding.hint =
      "with more data, or another MPI library, this will hang. Use MPI_Sendrecv or non-blocking calls, or change the "
      "order.";
  LocationList locations(evidence);
  locations.add(cycle);
  finding.locations = locations.finish({});
  return finding;
}

std::optional<Finding> find_deadlock(const Evidence& evidence) {
  const std::vector<Link> cycle = find_cycle(evidence.graph);
  if (cycle.empty()) return std::nullopt;
  Finding finding{.kind = FindingKind::kDeadlock, .hint = hint_for(cycle)};
  for (const Link& link : cycle) finding.cycle.push_back(link.from);
  const Ranks knot = knot_around(evidence.graph, finding.cycle);
  finding.message = knot.size() == 1 ? fmt::format("rank {} waits for itself", cycle.front().from)
                                     : fmt::format("{} wait for each other", name_ranks(knot));
  finding.details.push_back(draw(finding.cycle));
  for (const Link& link : std::span(cycle).first(std::min(cycle.size(), kShownLinks))) {
    const Call& call = outermost(*link.edge->call);
    const std::string which =
        is_collective(call.op) && call.op != Op::kConnectGroup && !is_joining(call.op) && !is_leaving(call.op)
            ? fmt::format(" #{}", call_number(call))
            : "";
    const bool is_choice = call.peer == kAnyPeer && link.edge->ranks->size() > 1;
    finding.details.push_back(fmt::format("  rank {} waits in {}{} on {} for {}{}", link.from, name_operation(call),
                                          which, name_group(*call.group), is_choice ? "any of " : "",
                                          name_ranks(*link.edge->ranks)));
  }
  LocationList locations(evidence);
  // The cycle comes first. Native ranks get their stacks shown, since a debugger is the only other way to them.
  Ranks stuck = knot;
  std::ranges::copy(evidence.graph.stuck_ranks(), std::back_inserter(stuck));
  for (const Rank rank : stuck)
    locations.add_whereabouts(rank, !evidence.job.rank(rank).has(identity_flags::kSamplesItself));
  finding.locations = locations.finish({});
  finding.consequences = describe_consequences(evidence, knot, true);
  return finding;
}

}  // namespace oddrank
