// Nodes that died or were cut off. From one side of the network the two look alike, until the node is heard again.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// The last word of a node comes up to a heartbeat before its end, and peers' timeouts may outlast an outage a little.
constexpr Nanoseconds kOutageMargin = 2 * kSecond;

// A rank that failed by itself before the node went silent explains both.
bool follows_a_failure(const Evidence& evidence, const Outage& outage) {
  return std::ranges::any_of(evidence.outcomes, [&](const RankOutcome& outcome) {
    return outcome.status == RankStatus::kFailed && outcome.time < outage.began;
  });
}

bool has_broken_communication(const Evidence& evidence, const Outage& outage) {
  const auto failed_meanwhile = [&](Rank rank) {
    const auto& failure = evidence.job.rank(rank).failed_wait;
    return evidence.outcome(rank).status == RankStatus::kVictim && failure && failure->time >= outage.began &&
           failure->time <= outage.ended + kOutageMargin;
  };
  return !evidence.ranks_where(failed_meanwhile).empty();
}

// If the job goes on, only the node's collector has gone, or only oddrank's own traffic is blocked.
bool is_job_held_up(const Evidence& evidence, const Outage& outage) {
  const bool has_failed = evidence.situation.stop == Stop::kJobEnded && evidence.situation.exit_status.value_or(0) != 0;
  const auto is_held_up = [&](Rank rank) {
    const Nanoseconds waited = evidence.graph.waited(rank);
    return evidence.outcome(rank).status == RankStatus::kVictim ||
           (waited >= kSettlingTime && (evidence.situation.stop != Stop::kStillRunning ||
                                        waited + kOutageMargin >= (evidence.situation.now - outage.began) / 2));
  };
  return has_failed || !evidence.ranks_where(is_held_up).empty();
}

std::string name_hosts(const std::vector<const Outage*>& outages) {
  constexpr std::size_t kMostNamed = 3;
  std::set<std::string> hosts;
  for (const Outage* outage : outages) hosts.insert(outage->host);
  if (hosts.size() == 1) return "node " + *hosts.begin();
  const std::vector<std::string> named(
      hosts.begin(), std::next(hosts.begin(), static_cast<std::ptrdiff_t>(std::min(hosts.size(), kMostNamed))));
  return fmt::format("nodes {}{}", fmt::join(named, ", "),
                     hosts.size() > kMostNamed ? fmt::format(" and {} more", hosts.size() - kMostNamed) : "");
}

void word_outages(const Evidence& evidence, const std::vector<const Outage*>& outages, Finding& finding) {
  const Outage& first = *outages.front();
  const std::string subject = fmt::format("{} ({})", name_hosts(outages), name_ranks(finding.culprits));
  const char* was = outages.size() == 1 ? "was" : "were";
  if (first.ended != 0) {
    finding.message = fmt::format("{} {} cut off by a network partition for {}", subject, was,
                                  describe_duration(first.ended - first.began));
    finding.details.emplace_back(
        "Its processes lived on, and it was heard again afterwards. Communication failed meanwhile.");
    finding.hint = "look at the links and switches between the nodes. The program is not at fault.";
    return;
  }
  finding.message = fmt::format("{} {} lost", subject, was);
  if (first.was_closed) {
    finding.details.emplace_back(
        "Its collector's connection was closed, as when all of the job's processes there are killed.");
    finding.hint =
        "see the scheduler's log, and `dmesg` on the node, for a pre-emption, a reboot or the out-of-memory killer.";
    return;
  }
  finding.details.push_back(fmt::format(
      "Nothing was heard for {}: it is down, or cut off by a network partition.{}",
      describe_duration(evidence.situation.now - std::min(evidence.situation.now, first.began)),
      outages.size() > 1 ? " Several went silent together, which points to the network or the power." : ""));
  finding.hint = "see whether the node answers. If it does, look at the links and switches between the nodes.";
}

}  // namespace

std::optional<Finding> find_lost_nodes(const Evidence& evidence) {
  std::vector<const Outage*> outages;
  for (const Outage& outage : evidence.job.outages()) {
    const bool has_reached_sink =
        outage.ended != 0 ? has_broken_communication(evidence, outage) : is_job_held_up(evidence, outage);
    if (has_reached_sink && !follows_a_failure(evidence, outage)) outages.push_back(&outage);
  }
  if (outages.empty()) return std::nullopt;
  // Launchers answer the loss of one node by killing everything on the others.
  std::ranges::sort(outages, {}, &Outage::began);
  const Outage& first = *outages.front();
  std::erase_if(outages, [&](const Outage* outage) {
    return outage->began > first.began + kOutageMargin || outage->was_closed != first.was_closed ||
           (outage->ended == 0) != (first.ended == 0);
  });

  Finding finding{.kind = FindingKind::kRankFailure,
                  .severity = evidence.situation.stop == Stop::kStillRunning ? Severity::kWarning : Severity::kError};
  std::set<Rank> lost;
  for (const Outage* outage : outages) lost.insert(outage->ranks.begin(), outage->ranks.end());
  finding.culprits.assign(lost.begin(), lost.end());
  word_outages(evidence, outages, finding);

  LocationList locations(evidence);
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    if (lost.contains(rank) && !evidence.job.rank(rank).is_fully_recorded()) {
      locations.add(rank, "is out of reach", nullptr);
    } else if (!evidence.graph.blocked_threads(rank).empty()) {
      locations.add_whereabouts(rank);
    }
  }
  finding.locations = locations.finish(finding.culprits);
  finding.consequences = describe_consequences(evidence, {}, false);
  return finding;
}

}  // namespace oddrank
