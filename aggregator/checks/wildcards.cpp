// A receive from any rank that takes, or might have taken, the message that a later receive names.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr const char* kWildcardHint =
    "a wildcard takes whichever message comes first. Name its source, or give the two messages different tags.";

void add_wildcard(const Call& wildcard, LocationList& locations) {
  Call posted = wildcard;
  posted.peer = kAnyPeer;
  locations.add(posted, fmt::format(", took rank {}'s", wildcard.group->member(wildcard.peer)));
}

// Whether nothing that the sender had heard from other ranks can have come after the wildcard's end.
bool is_independent_of(const TrackedCall& send, const TrackedCall& wildcard) {
  const TrackedCall* news = send.forerunner.get();
  return news != nullptr && news->match == Match::kMatched &&
         std::max({news->time, news->last_partner.time, send.news_before}) < wildcard.completed;
}

}  // namespace

std::optional<Finding> find_stolen_message(const Evidence& evidence) {
  for (const Rank rank : evidence.graph.stuck_ranks()) {
    for (const WaitEdge* edge : evidence.graph.unmet_edges(rank)) {
      const TrackedCall& receive = *edge->call;
      const GroupState* group = evidence.job.find(*receive.group);
      if (group == nullptr || !is_receive(receive.op) || receive.peer < 0) continue;
      const CallPtr wildcard = group->messages.wildcard_that_took(receive.peer, receive.index);
      if (!wildcard || (receive.tag != kAnyTag && receive.tag != wildcard->tag)) continue;
      // Had the wildcard taken this message instead, both receives would have been served.
      const Calls& lone = evidence.graph.open_messages(*group).lone_sends;
      const auto left_over = std::ranges::find_if(
          lone, [&](const CallPtr& send) { return send->peer == receive.index && send->tag == wildcard->tag; });
      if (left_over == lone.end()) continue;

      Finding finding{.kind = FindingKind::kMissingCollective, .culprits = {rank}, .hint = kWildcardHint};
      finding.message =
          fmt::format("a wildcard receive of rank {} took the message of rank {}, which a later receive waits for",
                      rank, receive.group->member(receive.peer));
      place_in_group(finding, receive);
      LocationList locations(evidence);
      add_wildcard(*wildcard, locations);
      locations.add(receive);
      locations.add(**left_over, ", not received");
      finding.locations = locations.finish(finding.culprits);
      finding.consequences = describe_consequences(evidence, {}, true);
      return finding;
    }
  }
  return std::nullopt;
}

std::optional<Finding> find_lucky_wildcard(const Evidence& evidence) {
  if (evidence.situation.stop != Stop::kJobEnded) return std::nullopt;
  for (const GroupState* group : evidence.job.groups()) {
    for (const auto& [send, receive] : group->messages.races()) {
      const TrackedCall& wildcard = *receive->forerunner;
      // If a later wildcard takes from the same sender, the messages may add up in either order.
      const CallPtr later = group->messages.wildcard_that_took(send->index, receive->index);
      if (!is_independent_of(*send, wildcard) || (later && later->time > wildcard.time)) continue;

      Finding finding{.kind = FindingKind::kDeadlock,
                      .severity = Severity::kWarning,
                      .culprits = {receive->rank},
                      .hint = kWildcardHint};
      finding.message = fmt::format("rank {} would have hung if the message of rank {} had come before that of rank {}",
                                    receive->rank, send->rank, group->group.member(wildcard.peer));
      finding.details = {
          "Nothing orders the two. The wildcard could have taken the message that the later receive names."};
      place_in_group(finding, *receive);
      LocationList locations(evidence);
      add_wildcard(wildcard, locations);
      locations.add(*receive);
      locations.add(*send);
      finding.locations = locations.finish(finding.culprits);
      return finding;
    }
  }
  return std::nullopt;
}

}  // namespace oddrank
