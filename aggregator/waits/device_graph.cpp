#include "aggregator/waits/device_graph.h"

#include <algorithm>
#include <set>

#include "aggregator/result/situation.h"

namespace oddrank {
namespace {

// NCCL buffers a little data, so a call that only gives may finish before its peers arrive.
bool may_finish_alone(const Call& call, const WaitEdge& edge) {
  const Flow flow = traits(call.op).flow;
  if (flow == Flow::kFromRoot) return std::ranges::count(*edge.ranks, call.group->member(call.peer)) == 0;
  return flow == Flow::kSend || (flow == Flow::kToRoot && call.index != call.peer);
}

// A kernel that runs on, with nothing else to wait for, has evidently not been able to buffer all that it gives.
void bind_edges(DeviceGraph::Node& node) {
  const auto is_optional = [](const WaitEdge& edge) { return may_finish_alone(*edge.call, edge); };
  const bool is_evident = node.is_running() && !node.launch->is_joint && std::ranges::all_of(node.edges, is_optional);
  if (!is_evident) {
    for (WaitEdge& edge : node.edges) edge.is_binding &= !is_optional(edge);
    return;
  }
  // Calls that lack nothing may be what takes so long.
  const auto lacks_something = [&](const CallPtr& call) {
    return std::ranges::any_of(node.edges,
                               [&](const WaitEdge& edge) { return edge.call == call || edge.call == call->parent; });
  };
  bind_one_of(node.edges, std::ranges::all_of(node.launch->calls, lacks_something));
}

}  // namespace

DeviceGraph::Meeting DeviceGraph::meeting_of(const Call& call) {
  if (is_collective(call.op)) return {call.group, call.sequence, -1, -1};
  const bool sends = is_send(call.op);
  return {call.group, call.sequence, sends ? call.index : call.peer, sends ? call.peer : call.index};
}

void DeviceGraph::build(const JobState& job, Nanoseconds now, const EdgeOfCall& edge_of) {
  for (Rank rank = 0; rank < job.size(); ++rank) {
    const RankState& state = job.rank(rank);
    if (state.is_fully_recorded()) add_launches(rank, state, edge_of);
  }
  take_turns(job, now);
  for (std::size_t index = 0; index < nodes_.size(); ++index) add_queued_edges(index);
  std::ranges::for_each(nodes_, bind_edges);
}

void DeviceGraph::add_launches(Rank rank, const RankState& state, const EdgeOfCall& edge_of) {
  for (const auto& [number, launch] : state.queue.open()) {
    const std::size_t index = index_of_[{rank, number}] = nodes_.size();
    Node& node = nodes_.emplace_back(Node{rank, &launch});
    const auto follow = [&](std::uint64_t earlier) {
      if (const auto found = index_of_.find({rank, earlier}); found != index_of_.end())
        node.after.push_back(found->second);
    };
    std::ranges::for_each(launch.after, follow);
    follow(launch.previous);
    for (const CallPtr& call : launch.calls) {
      if (call->progress == Progress::kFinished) continue;
      meetings_[meeting_of(*call)].push_back(index);
      if (std::optional<WaitEdge> edge = edge_of(call)) node.edges.push_back(std::move(*edge));
    }
  }
}

// Kernels on separate streams may run side by side, and an event does not say whether they do. If one that every
// member has reached is unfinished after this long, it evidently waits for a device that runs another.
void DeviceGraph::take_turns(const JobState& job, Nanoseconds now) {
  std::map<Meeting, bool> is_reached;
  for (const auto& [meeting, members] : meetings_)
    is_reached[meeting] = std::ranges::all_of(members, [&](std::size_t index) { return nodes_[index].is_running(); });
  const auto is_reached_by_all = [&](const CallPtr& call) {
    return call->progress == Progress::kFinished || is_reached.at(meeting_of(*call));
  };
  std::map<std::pair<Rank, int>, std::size_t> occupants;
  for (std::size_t index = 0; index < nodes_.size(); ++index) {
    Node& node = nodes_[index];
    if (!node.is_running() || job.rank(node.rank).last_progress + kLongSettlingTime > now) continue;
    const std::pair device(node.rank, node.launch->device);
    const bool is_known_to_run = node.launch->watch == Watch::kPlugin;
    if (!is_known_to_run && !node.launch->is_joint && occupants.contains(device)) {
      node.after.push_back(occupants.at(device));
    } else if (node.edges.empty() && std::ranges::all_of(node.launch->calls, is_reached_by_all)) {
      occupants.emplace(device, index);
    }
  }
}

void DeviceGraph::add_queued_edges(std::size_t index) {
  for (const CallPtr& call : nodes_[index].launch->calls) {
    if (call->progress == Progress::kFinished) continue;
    std::shared_ptr<QueuedCalls>& queued = queued_[meeting_of(*call)];
    if (!queued) {
      queued = std::make_shared<QueuedCalls>();
      for (const std::size_t other : meetings_.at(meeting_of(*call))) {
        const Node& node = nodes_[other];
        if (node.after.empty() && (!node.is_watched() || node.launch->has_started())) continue;
        if (node.launch->watch == Watch::kPlugin && node.launch->has_started()) continue;
        queued->launches.push_back(other);
        queued->ranks.push_back(node.rank);
      }
    }
    if (std::ranges::count(queued->launches, index) == std::ssize(queued->launches)) continue;
    nodes_[index].edges.push_back({.call = call,
                                   .ranks = {queued, &queued->ranks},
                                   .is_met_by_any = !needs_every_member(*call),
                                   .queued = queued});
  }
}

bool DeviceGraph::can_start(const QueuedCalls& queued, bool is_one_enough) const {
  const auto can_start = [&](std::size_t index) { return nodes_[index].can_start; };
  return is_one_enough ? std::ranges::any_of(queued.launches, can_start)
                       : std::ranges::all_of(queued.launches, can_start);
}

// Launches are visited by age across the ranks, so that a long queue takes few sweeps.
bool DeviceGraph::propagate(const std::function<bool(const WaitEdge&)>& can_be_met) {
  std::vector<Node*> open;
  for (Node& node : nodes_) {
    if (!node.can_finish) open.push_back(&node);
  }
  const auto age = [](const Node* node) { return node->launch->calls.front()->time; };
  std::ranges::stable_sort(open, {}, age);
  bool has_changed = false;
  for (std::vector<Node*> work(open.rbegin(), open.rend()); !work.empty();) {
    Node& node = *work.back();
    work.pop_back();
    if (!node.can_start) {
      node.can_start = std::ranges::all_of(node.after, [&](std::size_t index) { return nodes_[index].can_finish; });
      if (!node.can_start) continue;
      has_changed = true;
      for (const CallPtr& call : node.launch->calls) {
        const auto queued = queued_.find(meeting_of(*call));
        if (queued == queued_.end() || !can_start(*queued->second)) continue;
        for (const std::size_t peer : meetings_.at(queued->first)) work.push_back(&nodes_[peer]);
      }
    }
    if (node.can_finish || !std::ranges::all_of(node.edges, can_be_met)) continue;
    node.can_finish = has_changed = true;
    const auto next = static_cast<std::size_t>(&node - nodes_.data()) + 1;
    if (next < nodes_.size() && nodes_[next].rank == node.rank) work.push_back(&nodes_[next]);
  }
  return has_changed;
}

void DeviceGraph::narrow() {
  for (auto& [meeting, queued] : queued_) {
    if (can_start(*queued)) continue;
    queued->ranks.clear();
    for (const std::size_t index : queued->launches) {
      if (!nodes_[index].can_start) queued->ranks.push_back(nodes_[index].rank);
    }
  }
}

std::vector<const DeviceGraph::Node*> DeviceGraph::leading_to(Rank rank,
                                                              const std::vector<std::uint64_t>& launches) const {
  std::set<std::size_t> reached;
  std::vector<std::size_t> queue;
  for (const std::uint64_t number : launches) {
    if (const auto found = index_of_.find({rank, number}); found != index_of_.end()) queue.push_back(found->second);
  }
  while (!queue.empty()) {
    const std::size_t index = queue.back();
    queue.pop_back();
    if (reached.insert(index).second) queue.insert(queue.end(), nodes_[index].after.begin(), nodes_[index].after.end());
  }
  std::vector<const Node*> nodes;
  nodes.reserve(reached.size());
  for (const std::size_t index : reached) nodes.push_back(&nodes_[index]);
  return nodes;
}

std::vector<const DeviceGraph::Node*> DeviceGraph::holding(const Call& call) const {
  std::vector<const Node*> nodes;
  const auto meeting = meetings_.find(meeting_of(call));
  if (meeting == meetings_.end()) return nodes;
  nodes.reserve(meeting->second.size());
  for (const std::size_t index : meeting->second) nodes.push_back(&nodes_[index]);
  return nodes;
}

}  // namespace oddrank
