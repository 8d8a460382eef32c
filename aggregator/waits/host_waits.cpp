// The part of WaitGraph that works out what a thread inside NCCL waits for. That is seldom what its call's kernel
// needs: the host blocks only to meet the other members, to make a connection, and to let go of one.
#include <algorithm>
#include <set>
#include <utility>

#include "aggregator/waits/wait_graph.h"

namespace oddrank {
namespace {

bool is_being_launched(const CallPtr& call) {
  return call->library().launches_kernels && call->has(call_flags::kOnDevice);
}

// Each peer and direction is connected for its first message. A collective may be the first to need an algorithm.
bool may_connect(const Call& call) { return is_collective(call.op) || (call.sequence == 0 && call.peer != call.index); }

// Whether one of its threads is in a c10d call that has yet to reach NCCL, and will join the same communicator.
bool is_about_to_join(const RankState& member, const Call& own, bool is_pair) {
  return std::ranges::any_of(member.threads, [&](const auto& entry) {
    const Call* call = entry.second.inside;
    return call != nullptr && call->group == own.group &&
           (!is_pair || (!is_collective(call->op) && call->peer == own.index));
  });
}

}  // namespace

BlockedThread WaitGraph::analyse_thread(Rank rank, const ThreadActivity& thread) {
  const Wait& wait = thread.wait;
  const Call* inside = thread.inside;
  if (inside != nullptr && is_leaving(inside->op)) return analyse_leaving(rank, wait);
  if (std::ranges::any_of(wait.calls, is_being_launched)) return analyse_launching(rank, wait);
  BlockedThread blocked = analyse(rank, wait);
  if (inside == nullptr || !inside->has(call_flags::kOnDevice) || blocked.edges.empty()) return blocked;

  // A c10d call that has not reached NCCL is merely slow, or waits for the id of a new communicator. That comes from
  // the group's first member or, for a lone message, from the lower of the two.
  WaitEdge& edge = blocked.edges.front();
  edge.is_inferred = true;
  edge.is_certain = false;
  if (is_collective(inside->op)) return blocked;
  edge.is_binding = inside->index != 0;
  Ranks makers{inside->group->member(0)};
  if (inside->peer > 0 && inside->peer < inside->index) makers.push_back(inside->group->member(inside->peer));
  if (edge.is_binding && !edge.is_hopeless) edge.ranks = std::make_shared<Ranks>(std::move(makers));
  return blocked;
}

BlockedThread WaitGraph::analyse_launching(Rank rank, const Wait& wait) {
  BlockedThread blocked{wait};
  for (const CallPtr& call : wait.calls) {
    std::optional<WaitEdge> edge = is_being_launched(call) ? std::nullopt : edge_of(call);
    if (edge) blocked.edges.push_back(std::move(*edge));
  }
  if (!blocked.edges.empty()) return blocked;

  // The logs do not say which of these are new connections, only that one of them holds the thread.
  blocked.is_connecting = true;
  bool is_certain = true;
  for (const CallPtr& call : wait.calls) {
    if (!is_being_launched(call) || !may_connect(*call)) continue;
    std::optional<WaitEdge> edge = edge_of(call);
    is_certain &= edge && (!is_collective(call->op) || call->sequence == 1);
    if (!edge) continue;
    edge->is_met_by_any = true;
    blocked.edges.push_back(std::move(*edge));
  }
  bind_one_of(blocked.edges, is_certain);
  // NCCL also blocks while its queue is full.
  for (const auto& [number, launch] : job_.rank(rank).queue.open()) {
    if (launch.watch != Watch::kNone) blocked.may_end_with.push_back(devices_.find(rank, number));
  }
  return blocked;
}

// The two ends of a connection leave NCCL together. So a rank whose own calls all have counterparts still waits while a
// peer does, for another connection.
void WaitGraph::link_connections() {
  std::map<Rank, BlockedThread*> connecting;
  std::set<Rank> held_up;
  for (Rank rank = 0; rank < job_.size(); ++rank) {
    for (BlockedThread& blocked : nodes_[static_cast<std::size_t>(rank)].blocked_threads) {
      if (blocked.is_connecting) connecting[rank] = &blocked;
      if (blocked.is_connecting && !blocked.edges.empty()) held_up.insert(rank);
    }
  }
  const auto is_link = [&](const CallPtr& call) {
    if (is_collective(call->op) || !may_connect(*call) || call->match != Match::kMatched) return false;
    const Rank peer = call->last_partner.rank;
    return held_up.contains(peer) && connecting.at(peer)->wait.calls.front()->time <= call->last_partner.time;
  };
  for (std::size_t known = 0; std::exchange(known, held_up.size()) != held_up.size();) {
    for (const auto& [rank, blocked] : connecting) {
      if (std::ranges::any_of(blocked->wait.calls, is_link)) held_up.insert(rank);
    }
  }
  for (const auto& [rank, blocked] : connecting) {
    if (std::ranges::none_of(blocked->wait.calls, is_link)) continue;
    std::vector<WaitEdge>& edges = blocked->edges;
    if (!edges.empty()) edges = std::vector(*edges.front().alternatives);
    for (const CallPtr& call : blocked->wait.calls) {
      if (is_link(call)) edges.push_back({call, std::make_shared<Ranks>(1, call->last_partner.rank)});
    }
    bind_one_of(edges, false);
  }
}

// NCCL lets the communicator's kernels finish. Then it serves the node's other members until they have let go too.
BlockedThread WaitGraph::analyse_leaving(Rank rank, const Wait& wait) {
  const CallPtr& call = wait.calls.front();
  Wait for_kernels{.mode = wait.mode, .site = wait.site, .since = wait.since};
  for (const auto& [number, launch] : job_.rank(rank).queue.open()) {
    if (launch.calls.front()->group == call->group) for_kernels.launches.push_back(number);
  }
  BlockedThread blocked = analyse(rank, for_kernels);
  if (!blocked.edges.empty() || std::ranges::any_of(blocked.launches, &DeviceGraph::Node::is_watched)) return blocked;

  blocked = {wait};
  const GroupState* group = job_.find(*call->group);
  if (group == nullptr || !call->group->is_complete()) return blocked;
  std::shared_ptr<const Ranks>& staying = staying_members_[group];
  if (!staying) {
    std::set<Rank> members;
    for (const Rank member : call->group->members) {
      if (!group->departures.contains(member) && !job_.rank(member).observation.is_gone) members.insert(member);
    }
    staying = std::make_shared<Ranks>(members.begin(), members.end());
  }
  // Which of them share the node is not known, and the call takes a while even if it waits for none.
  if (!staying->empty() && group->departures.contains(rank))
    blocked.edges.push_back(
        {.call = call, .ranks = staying, .is_met_by_any = true, .is_certain = false, .is_inferred = true});
  return blocked;
}

// PyTorch makes a communicator within its first use: for the whole group or, for a lone message, for the two ranks.
// Only c10d knows the members, and they need not have come to it for the same call.
std::optional<WaitEdge> WaitGraph::edge_of_joining(const Call& joining, const CallPtr& parent) {
  const Group& members = *parent->group;
  const bool is_pair = joining.group->size() != members.size();
  const GroupState* state = job_.find(members);
  if (state == nullptr || (is_pair && (joining.group->size() != 2 || is_collective(parent->op))))
    return edge_of(parent);

  const auto [entry, is_new] = joining_edges_.try_emplace(joining.group);
  if (is_new) {
    WaitEdge edge;
    Ranks absent;
    for (const Rank member : is_pair ? Ranks{members.member(parent->peer)} : members.members) {
      if (member == kUnknownRank || joining.group->contains(member) ||
          is_about_to_join(job_.rank(member), *parent, is_pair))
        continue;
      absent.push_back(member);
      edge.is_hopeless |= state->departures.contains(member);
    }
    edge.ranks = std::make_shared<Ranks>(std::move(absent));
    if (!edge.ranks->empty()) entry->second = std::move(edge);
  }
  std::optional<WaitEdge> edge = entry->second;
  if (edge) edge->call = parent;
  return edge;
}

}  // namespace oddrank
