#include "aggregator/device_graph.h"

#include <algorithm>
#include <set>

#include "aggregator/situation.h"

namespace oddrank {
namespace {

// NCCL buffers a little data, so a call that only gives may finish before its peers arrive.
bool may_finish_alone(const Call& call, const Need& need) {
  const Flow flow = traits(call.op).flow;
  if (flow == Flow::kFromRoot) return std::ranges::count(*need.ranks, call.group->member(call.peer)) == 0;
  return flow == Flow::kSend || (flow == Flow::kToRoot && call.index != call.peer);
}

}  // namespace

DeviceGraph::Meeting DeviceGraph::meeting_of(const Call& call) {
  if (is_collective(call.op)) return {call.group, call.sequence, -1, -1};
  const bool sends = is_send(call.op);
  return {call.group, call.sequence, sends ? call.index : call.peer, sends ? call.peer : call.index};
}

void DeviceGraph::build(const World& world, Nanoseconds now, const NeedOfCall& need_of) {
  for (Rank rank = 0; rank < world.size(); ++rank) {
    const RankState& state = world.rank(rank);
    if (state.is_fully_recorded()) add_launches(rank, state, state.last_progress + kLongSettlingTime <= now, need_of);
  }
  for (std::size_t index = 0; index < nodes_.size(); ++index) add_queued_needs(index);
}

void DeviceGraph::add_launches(Rank rank, const RankState& state, bool is_idle, const NeedOfCall& need_of) {
  std::map<int, std::size_t> occupants;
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
      if (std::optional<Need> need = need_of(call)) {
        need->is_binding &= call->progress == Progress::kStarted || !may_finish_alone(*call, *need);
        node.needs.push_back(std::move(*need));
      }
    }
    // Kernels on separate streams may run side by side. After this long, these evidently do not.
    const bool is_known_to_run = launch.watch == Watch::kPlugin && launch.has_started();
    if (is_idle && node.is_watched() && !is_known_to_run && occupants.contains(launch.device)) {
      node.after.push_back(occupants.at(launch.device));
    }
    if (launch.has_started() && node.needs.empty()) occupants.emplace(launch.device, index);
  }
}

void DeviceGraph::add_queued_needs(std::size_t index) {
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
    Need need{.call = call, .ranks = {queued, &queued->ranks}, .queued = queued};
    const bool involves_all = needs_every_member(*call) || call->group->size() == 2;
    need.is_binding = involves_all && (call->progress == Progress::kStarted || !may_finish_alone(*call, need));
    nodes_[index].needs.push_back(std::move(need));
  }
}

bool DeviceGraph::can_start(const QueuedCalls& queued) const {
  return std::ranges::all_of(queued.launches, [&](std::size_t index) { return nodes_[index].can_start; });
}

// By age across the ranks, so that a long queue takes few sweeps.
bool DeviceGraph::propagate(const std::function<bool(const Need&)>& can_be_met) {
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
    if (node.can_finish || !std::ranges::all_of(node.needs, can_be_met)) continue;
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
