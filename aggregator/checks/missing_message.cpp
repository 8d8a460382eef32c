// A send or a receive whose counterpart can no longer come.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/departure.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

struct Orphan {
  const GroupState* group;
  CallPtr call;
  Ranks peers;
};

void add_awaited(const Evidence& evidence, std::vector<Orphan>& orphans) {
  for (const Rank rank : evidence.graph.stuck_ranks()) {
    for (const WaitEdge* edge : evidence.graph.unmet_edges(rank)) {
      const GroupState* group = evidence.job.find(*edge->call->group);
      if (edge->queued || group == nullptr) continue;
      const auto is_gone = [&](Rank peer) { return has_departed(evidence, *group, peer); };
      if (!is_collective(edge->call->op) && std::ranges::all_of(*edge->ranks, is_gone))
        orphans.push_back({group, edge->call, *edge->ranks});
    }
  }
}

// A library may buffer a send, so that the job finishes although nobody takes the message.
void add_unreceived(const Evidence& evidence, std::vector<Orphan>& orphans) {
  for (const GroupState* group : evidence.job.groups()) {
    if (evidence.graph.is_unpairable(*group)) continue;
    for (const CallPtr& send : evidence.graph.open_messages(*group).lone_sends) {
      const Rank receiver = group->group.member(send->peer);
      const bool may_be_cancelled = !send->is_finished && !evidence.graph.has_left(send->rank);
      if (!may_be_cancelled && !send->is_abandoned && has_departed(evidence, *group, receiver) &&
          group->messages.is_exact(send->index, send->peer)) {
        orphans.push_back({group, send, {receiver}});
      }
    }
  }
}

// An open call of the other direction that differs from a true counterpart in just one respect.
struct NearMiss {
  CallPtr call;
  std::string_view difference;
};

std::optional<NearMiss> find_near_miss(const Evidence& evidence, const Call& orphan) {
  for (const GroupState* group : evidence.job.groups()) {
    const MessageMatcher::Snapshot& open = evidence.graph.open_messages(*group);
    for (const CallPtr& other : is_send(orphan.op) ? open.lone_receives : open.lone_sends) {
      if (other->group->api != orphan.group->api) continue;
      const Call& send = is_send(orphan.op) ? orphan : *other;
      const Call& receive = is_send(orphan.op) ? *other : orphan;
      const bool is_other_tag = receive.tag != kAnyTag && receive.tag != send.tag;
      const bool is_other_group = send.group != receive.group;
      const bool is_other_source = receive.peer != kAnyPeer && receive.group->member(receive.peer) != send.rank;
      const bool is_other_target = send.group->member(send.peer) != receive.rank;
      if (int{is_other_tag} + int{is_other_group} + int{is_other_source} + int{is_other_target} != 1) continue;
      return NearMiss{other, is_other_tag      ? "tag"
                             : is_other_group  ? "communicator"
                             : is_other_source ? "source"
                                               : "destination"};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Finding> find_missing_message(const Evidence& evidence) {
  std::vector<Orphan> orphans;
  add_awaited(evidence, orphans);
  if (orphans.empty()) add_unreceived(evidence, orphans);
  if (orphans.empty()) return std::nullopt;
  const auto is_inner = [](const Orphan& orphan) { return orphan.call->parent != nullptr; };
  if (!std::ranges::all_of(orphans, is_inner)) std::erase_if(orphans, is_inner);
  const Orphan first = std::ranges::min(orphans, {}, [](const Orphan& orphan) { return orphan.call->time; });
  const Call& call = *first.call;

  Finding finding{.kind = FindingKind::kMissingCollective};
  place_in_group(finding, call);
  LocationList locations(evidence);
  locations.add(call);
  if (const std::optional<NearMiss> miss = find_near_miss(evidence, call)) {
    const Call& send = is_send(call.op) ? call : *miss->call;
    const Call& receive = is_send(call.op) ? *miss->call : call;
    finding.kind = FindingKind::kArgumentMismatch;
    finding.message = fmt::format("the send of rank {} and the receive of rank {} disagree on the {}", send.rank,
                                  receive.rank, miss->difference);
    finding.hint = "a message is received only if source, destination, tag and communicator all fit.";
    locations.add(*miss->call, miss->call->group != call.group ? " on " + name_group(*miss->call->group) : "");
  } else {
    std::string instead;
    for (const Rank peer : first.peers) instead = add_departure(evidence, *first.group, peer, locations);
    if (first.peers.size() == 1) finding.culprits = first.peers;
    finding.message = fmt::format("{} never {}{}", name_ranks(first.peers),
                                  is_send(call.op) ? fmt::format("received the message of rank {}", call.rank)
                                                   : fmt::format("sent the message that rank {} waits for", call.rank),
                                  phrase_instead(first.peers, instead));
    finding.hint = "every send needs one receive. Compare the loop bounds and the conditions on both sides.";
  }
  if (orphans.size() > 1)
    finding.details.push_back(fmt::format("In all, {} calls have no counterpart.", orphans.size()));
  finding.locations = locations.finish(finding.culprits);
  finding.consequences = describe_consequences(evidence, {}, true);
  return finding;
}

}  // namespace oddrank
