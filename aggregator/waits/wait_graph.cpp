#include "aggregator/waits/wait_graph.h"

#include <algorithm>

#include "aggregator/waits/busy_threads.h"

namespace oddrank {
namespace {

Ranks peers_of(const Call& call) {
  const Group& group = *call.group;
  const int first = group.first_peer_of(call.index);
  const int count = group.peer_count_of(call.index);
  Ranks peers;
  for (int index = first; index < first + count; ++index) {
    if (index != call.index || count == 1) peers.push_back(group.member(index));
  }
  return peers;
}

// The group in which this call, or one that it cannot get past, failed to fit. Null if there is none.
const Group* group_of_broken_call(const RankState& rank, const TrackedCall& call) {
  if (call.match == Match::kBroken) return call.group;
  if (call.match != Match::kMatched || call.library().may_buffer) return nullptr;
  // Groups that share a name also share the keys by which their members find each other.
  if (call.op == Op::kConnectGroup && rank.last_declaration && rank.last_declaration->match == Match::kBroken) {
    return rank.last_declaration->group;
  }
  // A backend runs a group's calls in order.
  const bool follows_broken_call = std::ranges::any_of(rank.open_calls, [&](const auto& entry) {
    const TrackedCall& other = *entry.second;
    return other.match == Match::kBroken && other.group == call.group && other.sequence < call.sequence;
  });
  return follows_broken_call ? call.group : nullptr;
}

bool is_behind_other_kernels(const BlockedThread& blocked) {
  const auto is_queued = [](const DeviceGraph::Node* node) {
    return node->is_watched() && !node->launch->has_started();
  };
  return !blocked.launches.empty() && std::ranges::all_of(blocked.launches, is_queued) &&
         std::ranges::all_of(blocked.launches.front()->edges,
                             [](const WaitEdge& edge) { return edge.queued != nullptr; });
}

bool is_current(const RankState& rank, const ThreadActivity& thread, Nanoseconds now) {
  if (!thread.is_waiting) return false;
  return thread.wait.mode != WaitMode::kPoll ||
         (thread.last_poll + kSecond > now && thread.last_poll >= rank.last_progress);
}

}  // namespace

WaitGraph::WaitGraph(const JobState& job, const std::vector<RankOutcome>& outcomes, const Situation& situation,
                     SourceMap* sources, Inferences inferences)
    : job_(job), inferences_(inferences) {
  devices_.build(job, situation.now, [&](const CallPtr& call) { return edge_of(call); });
  for (Rank rank = 0; rank < job.size(); ++rank) {
    nodes_.push_back(build_node(rank, outcomes[static_cast<std::size_t>(rank)], situation, sources));
  }
  link_connections();
  propagate();
  devices_.narrow();
  for (Node& current : nodes_) {
    const auto is_hopeless = [&](const BlockedThread& blocked) {
      return !blocked.launches.empty() &&
             !std::ranges::all_of(blocked.edges, [&](const WaitEdge& edge) { return can_be_met(edge); });
    };
    current.has_stuck_device = current.can_act && std::ranges::any_of(current.blocked_threads, is_hopeless);
  }
}

WaitGraph::Node WaitGraph::build_node(Rank rank, const RankOutcome& outcome, const Situation& situation,
                                      SourceMap* sources) {
  const RankState& state = job_.rank(rank);
  Node built;
  if (outcome.status == RankStatus::kUnknown) return {.can_act = true};
  built.has_left = outcome.has_left() || state.finalize != nullptr;
  if (outcome.status == RankStatus::kFinished) return built;

  const Nanoseconds end = outcome.status == RankStatus::kRunning ? situation.now : outcome.time;
  if (outcome.status == RankStatus::kVictim && state.failed_wait) {
    built.blocked_threads.push_back(analyse(rank, state.failed_wait->wait));
    built.blocked_threads.back().may_end_by_itself = false;
    built.is_waiting = true;
    built.waited = state.failed_wait->time - std::min(state.failed_wait->time, state.failed_wait->wait.since);
    return built;
  }
  for (const auto& [id, thread] : state.threads) {
    if (is_current(state, thread, end)) built.blocked_threads.push_back(analyse_thread(rank, thread));
  }
  // A thread that NCCL holds for no connection has run too far ahead of its device.
  const bool is_ahead = built.blocked_threads.size() == 1 && built.blocked_threads.front().edges.empty() &&
                        !built.blocked_threads.front().may_end_with.empty();
  if (built.blocked_threads.empty() || is_ahead) {
    if (std::optional<BlockedThread> blocked = analyse_device(rank, outcome))
      built.blocked_threads = {std::move(*blocked)};
  }
  built.is_behind_kernel =
      !built.blocked_threads.empty() && std::ranges::all_of(built.blocked_threads, is_behind_other_kernels);
  if (!built.blocked_threads.empty()) {
    Nanoseconds since = state.last_progress;
    for (const BlockedThread& blocked : built.blocked_threads) since = std::max(since, blocked.wait.since);
    built.has_busy_thread = sources != nullptr && has_thread_that_may_communicate(state, *sources);
    const bool is_main_held_up = is_held_up(state, state.observation.main_thread, sources) ||
                                 is_held_up(state, state.leading_thread(), sources) ||
                                 built.blocked_threads.front().wait.mode == WaitMode::kTimed;
    built.is_waiting =
        (is_main_held_up || !built.has_busy_thread) && !state.observation.is_suspended && !built.is_behind_kernel;
    if (built.is_waiting) built.waited = end - std::min(end, since);
  }
  built.can_act =
      !built.has_left && (built.blocked_threads.empty() || built.has_busy_thread || state.observation.is_suspended);
  return built;
}

// The host may well be at work, or blocked in a call that is not recorded.
std::optional<BlockedThread> WaitGraph::analyse_device(Rank rank, const RankOutcome& outcome) {
  Wait wait{.mode = outcome.status == RankStatus::kVictim ? WaitMode::kAll : WaitMode::kTimed};
  wait.calls = unmatched_device_calls(job_, rank);
  std::erase_if(wait.calls, [](const CallPtr& call) { return call->is_served || call->library().launches_kernels; });
  for (const auto& [number, launch] : job_.rank(rank).queue.open()) wait.launches.push_back(number);
  BlockedThread blocked = analyse(rank, wait);
  // A launch that is not watched has most likely finished, unless it lacks something.
  const auto is_unanswered = [](const WaitEdge& edge) { return !edge.queued || edge.is_binding; };
  if (wait.calls.empty() && std::ranges::none_of(blocked.edges, is_unanswered) &&
      std::ranges::none_of(blocked.launches, &DeviceGraph::Node::is_watched)) {
    return std::nullopt;
  }
  blocked.wait.site = blocked.wait.calls.front()->site;
  blocked.wait.since = blocked.wait.calls.front()->time;
  return blocked;
}

// Which of the rank's messages are still in the buffer is not known, only that one of them is.
BlockedThread WaitGraph::analyse_detaching(Rank rank, const Wait& wait) {
  BlockedThread blocked{wait};
  bool is_certain = true;
  for (const GroupState* group : job_.groups()) {
    const MessageMatcher::Snapshot& open = open_messages(*group);
    const auto is_own = [&](const Call& send) { return send.rank == rank && send.op == Op::kBufferedSend; };
    for (const CallPtr& send : open.lone_sends) {
      if (!is_own(*send)) continue;
      blocked.edges.push_back({send, std::make_shared<Ranks>(1, group->group.member(send->peer)), true});
      is_certain &= group->messages.is_exact(send->index, send->peer);
    }
    for (const auto& [call, partner] : open.partners) {
      if (is_own(*partner)) blocked.edges.push_back({partner, std::make_shared<Ranks>(1, call->rank), true});
    }
  }
  std::ranges::sort(blocked.edges, {}, [](const WaitEdge& edge) { return edge.call->time; });
  bind_one_of(blocked.edges, is_certain);
  return blocked;
}

BlockedThread WaitGraph::analyse(Rank rank, const Wait& wait) {
  if (wait.mode == WaitMode::kBufferedSends) return analyse_detaching(rank, wait);
  BlockedThread blocked{wait};
  blocked.ends_with_any = wait.mode == WaitMode::kAny;
  blocked.may_end_by_itself = wait.mode != WaitMode::kAll && wait.mode != WaitMode::kAny;
  for (const CallPtr& call : wait.calls) {
    if (std::optional<WaitEdge> edge = edge_of(call)) blocked.edges.push_back(std::move(*edge));
  }
  blocked.launches = devices_.leading_to(rank, wait.launches);
  for (const DeviceGraph::Node* launch : blocked.launches) {
    blocked.edges.insert(blocked.edges.end(), launch->edges.begin(), launch->edges.end());
    if (blocked.wait.calls.empty()) blocked.wait.calls = launch->launch->calls;
  }
  if (blocked.ends_with_any && (wait.has_unknown_calls || blocked.edges.size() < wait.calls.size()))
    blocked.edges.clear();
  if (wait.mode == WaitMode::kAll && wait.calls.size() > 1) allow_for_buffering(blocked);
  return blocked;
}

// A call that MPI may have buffered could be complete, and then blocks nobody. The wait shows only that some call is
// not.
void WaitGraph::allow_for_buffering(BlockedThread& blocked) const {
  const auto may_be_complete = [](const WaitEdge& edge) {
    const Call& call = *edge.call;
    const bool may_run_ahead =
        is_collective(call.op) ? !needs_every_member(call) : call.op == Op::kSend || call.op == Op::kReadySend;
    return call.library().may_buffer && may_run_ahead && edge.is_binding;
  };
  const auto doubtful = std::ranges::count_if(blocked.edges, may_be_complete);
  if (doubtful == 0) return;
  if (doubtful < std::ssize(blocked.edges)) {
    for (WaitEdge& edge : blocked.edges) edge.is_binding &= !may_be_complete(edge);
    return;
  }
  // A call that has its counterpart may hold up the wait instead, until a busy peer calls MPI again.
  std::vector<WaitEdge> alternatives = blocked.edges;
  for (const CallPtr& call : blocked.wait.calls) {
    const GroupState* group = job_.find(*call->group);
    if (group == nullptr || call->is_finished) continue;
    const auto& partners = open_messages(*group).partners;
    const auto partner = partners.find(call.get());
    if (partner != partners.end() && !partner->second->is_finished)
      alternatives.push_back({call, std::make_shared<Ranks>(1, partner->second->rank), true});
    if (is_collective(call->op) && call->match == Match::kMatched)
      alternatives.push_back({call, std::make_shared<Ranks>(call->group->members), true});
  }
  for (WaitEdge& edge : blocked.edges) edge.is_binding = &edge == &blocked.edges.front();
  blocked.edges.front().alternatives = std::make_shared<const std::vector<WaitEdge>>(std::move(alternatives));
}

std::optional<WaitEdge> WaitGraph::edge_of(const CallPtr& call) {
  if (call->has(call_flags::kCaptured)) return std::nullopt;
  if (!call->parent) return own_edge_of(call);
  if (is_joining(call->op)) return call->is_finished ? std::nullopt : edge_of_joining(*call, call->parent);
  // A c10d call may need fewer ranks than it names, as an all_to_all with empty parts does. But c10d knows of members
  // that NCCL's logs do not, of those that have left, and of arguments that do not fit.
  std::optional<WaitEdge> own = own_edge_of(call);
  std::optional<WaitEdge> outer = edge_of(call->parent);
  const bool knows_more =
      outer && (!call->group->is_complete() || (own && outer->is_hopeless) || call->parent->match == Match::kBroken);
  return knows_more ? outer : own;
}

std::optional<WaitEdge> WaitGraph::own_edge_of(const CallPtr& call) {
  const GroupState* group = job_.find(*call->group);
  // Of a call on a device, the host sees only the enqueue finish.
  if (group == nullptr || (call->is_finished && !call->has(call_flags::kOnDevice))) return std::nullopt;
  if (is_unpairable(*group)) return std::nullopt;
  if (!is_collective(call->op)) return call->match == Match::kPending ? edge_of_message(call, *group) : std::nullopt;
  // What a library does with calls that do not fit is undefined: any later call of a peer might end it.
  if (const Group* peers = group_of_broken_call(job_.rank(call->rank), *call)) {
    std::shared_ptr<const Ranks>& members = member_lists_[peers];
    if (!members) {
      Ranks known;
      for (const Rank member : peers->members) {
        if (member != kUnknownRank && (!peers->repeats_ranks() || std::ranges::count(known, member) == 0))
          known.push_back(member);
      }
      members = std::make_shared<Ranks>(std::move(known));
    }
    return WaitEdge{.call = call, .ranks = members, .is_met_by_any = true, .is_binding = peers->is_complete()};
  }
  return call->match == Match::kPending ? edge_of_collective(call, *group) : std::nullopt;
}

std::optional<WaitEdge> WaitGraph::edge_of_collective(const CallPtr& call, const GroupState& group) {
  const auto [entry, is_new] = collective_edges_.try_emplace({&group, call->sequence});
  if (is_new) {
    WaitEdge edge{.is_met_by_any = !needs_every_member(*call)};
    Ranks absent;
    for (int index = 0; index < group.group.size(); ++index) {
      if (group.collectives.has_reached(index, call->sequence)) continue;
      const Rank member = job_.presumed_member(group.group, index);
      edge.is_binding &= member != kUnknownRank || !edge.is_met_by_any;
      if (member == kUnknownRank || (group.group.repeats_ranks() && std::ranges::count(absent, member) != 0)) continue;
      absent.push_back(member);
      edge.is_hopeless |= group.departures.contains(member);
      edge.is_certain &= group.collectives.is_position_known(index, job_.rank(member).gaps);
    }
    // The caller itself is absent while the library has yet to accept its call.
    if (!absent.empty() && group.collectives.has_reached(call->index, call->sequence)) {
      edge.ranks = std::make_shared<Ranks>(std::move(absent));
      entry->second = std::move(edge);
    }
  }
  std::optional<WaitEdge> edge = entry->second;
  if (edge) edge->call = call;
  if (!edge || !is_among_neighbors(call->op)) return edge;
  const Ranks neighbors = neighbors_of(*call);
  Ranks absent = *edge->ranks;
  std::erase_if(absent, [&](Rank rank) { return std::ranges::count(neighbors, rank) == 0; });
  if (absent.empty()) return std::nullopt;
  edge->is_hopeless = std::ranges::all_of(absent, [&](Rank rank) { return group.departures.contains(rank); });
  edge->ranks = std::make_shared<Ranks>(std::move(absent));
  return edge;
}

std::optional<WaitEdge> WaitGraph::edge_of_message(const CallPtr& call, const GroupState& group) {
  const MessageMatcher::Snapshot& open = open_messages(group);
  if (call->peer >= 0 && call->group->member(call->peer) == kUnknownRank) return std::nullopt;
  if (call->op == Op::kBufferedSend || open.partners.contains(call.get())) return std::nullopt;
  const auto is_probed = [&](const CallPtr& send) { return MessageMatcher::could_take(*call, *send); };
  if (call->op == Op::kProbe && std::ranges::any_of(open.lone_sends, is_probed)) return std::nullopt;

  const Ranks peers = call->peer == kAnyPeer ? peers_of(*call) : Ranks{call->group->member(call->peer)};
  WaitEdge edge{call, std::make_shared<Ranks>(peers), true, true};
  for (const Rank peer : peers) {
    const int index = call->peer >= 0 ? call->peer : call->group->index_of.at(peer);
    edge.is_hopeless &= group.departures.contains(peer);
    edge.is_certain &=
        is_send(call->op) ? group.messages.is_exact(call->index, index) : group.messages.is_exact(index, call->index);
  }
  return edge;
}

const MessageMatcher::Snapshot& WaitGraph::open_messages(const GroupState& group) const {
  const auto [entry, is_new] = snapshots_.try_emplace(&group);
  if (is_new) entry->second = group.messages.snapshot();
  return entry->second;
}

bool WaitGraph::is_mixed(const GroupState& group) const {
  if (!group.group.library().launches_kernels) return false;
  const auto [entry, is_new] = mixed_.try_emplace(&group, false);
  const Calls* calls = &group.collectives.first_broken();
  if (calls->empty() && !group.collectives.pending().empty()) calls = &group.collectives.pending().begin()->second;
  for (const CallPtr& call : is_new ? *calls : Calls{}) {
    if (call->parent || (call->op != Op::kAllToAll && call->op != Op::kGather && call->op != Op::kScatter)) continue;
    entry->second |= group.messages.is_awaited(call->index);
  }
  return entry->second;
}

bool WaitGraph::is_outlived(const GroupState& group) const {
  if (group.collectives.is_idle() && group.messages.is_idle()) return false;
  return std::ranges::any_of(job_.movers(),
                             [&](Rank rank) { return group.group.contains(rank) && !group.departures.contains(rank); });
}

bool WaitGraph::can_be_met(const WaitEdge& edge) const {
  const auto can_act = [&](Rank rank) { return node(rank).can_act; };
  if (!edge.is_binding || (inferences_ == Inferences::kOnlyCertain && edge.is_inferred && !edge.is_certain))
    return true;
  if (edge.alternatives)
    return std::ranges::any_of(*edge.alternatives, [&](const WaitEdge& other) { return can_be_met(other); });
  if (edge.queued) return devices_.can_start(*edge.queued, edge.is_met_by_any);
  if (edge.is_hopeless) return false;
  return edge.is_met_by_any ? std::ranges::any_of(*edge.ranks, can_act) : std::ranges::all_of(*edge.ranks, can_act);
}

bool WaitGraph::can_end(const BlockedThread& blocked) const {
  const auto is_met = [&](const WaitEdge& edge) { return can_be_met(edge); };
  if (blocked.may_end_by_itself || blocked.edges.empty()) return true;
  if (std::ranges::any_of(blocked.may_end_with, &DeviceGraph::Node::can_finish)) return true;
  return blocked.ends_with_any ? std::ranges::any_of(blocked.edges, is_met)
                               : std::ranges::all_of(blocked.edges, is_met);
}

// Sweeps run both ways, so that a long chain of ranks takes few of them.
void WaitGraph::propagate() {
  for (bool has_changed = true; has_changed;) {
    has_changed = devices_.propagate([&](const WaitEdge& edge) { return can_be_met(edge); });
    for (std::size_t step = 0; step < 2 * nodes_.size(); ++step) {
      Node& current = nodes_[step < nodes_.size() ? step : 2 * nodes_.size() - 1 - step];
      if (current.can_act || current.has_left) continue;
      current.can_act =
          std::ranges::any_of(current.blocked_threads, [&](const BlockedThread& blocked) { return can_end(blocked); });
      has_changed |= current.can_act;
    }
  }
}

Ranks WaitGraph::stuck_ranks() const {
  Ranks stuck;
  for (Rank rank = 0; rank < job_.size(); ++rank) {
    if (is_stuck(rank)) stuck.push_back(rank);
  }
  return stuck;
}

std::vector<const WaitEdge*> WaitGraph::unmet_edges(Rank rank) const {
  std::vector<const WaitEdge*> unmet;
  for (const BlockedThread& blocked : blocked_threads(rank)) {
    for (const WaitEdge& edge : blocked.edges) {
      if (!can_be_met(edge)) unmet.push_back(&edge);
    }
  }
  return unmet;
}

}  // namespace oddrank
