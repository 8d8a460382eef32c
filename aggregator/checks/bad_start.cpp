// Ranks that never get through init_process_group, because of what they were told about their world.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

Ranks ranks_noting(const Evidence& evidence, const Ranks& ranks, NoteKind kind) {
  Ranks noting;
  std::ranges::copy_if(ranks, std::back_inserter(noting),
                       [&](Rank rank) { return evidence.job.rank(rank).start.contains(kind); });
  return noting;
}

bool word_contest(const Evidence& evidence, const Ranks& starting, Finding& finding) {
  const Ranks contested = ranks_noting(evidence, starting, NoteKind::kContested);
  if (contested.empty()) return false;
  const RankState& first = evidence.job.rank(contested.front());
  finding.culprits = contested;
  finding.message = fmt::format("two processes both claim to be rank {}: {} and {}", contested.front(),
                                first.start.at(NoteKind::kContested), first.observation.main_thread);
  finding.hint = "each process needs a rank of its own. Pass the rank within the world, not that within the node.";
  return true;
}

bool word_size(const Evidence& evidence, const Ranks& starting, Finding& finding) {
  const Ranks renumbered = ranks_noting(evidence, starting, NoteKind::kLaunchedAs);
  if (renumbered.empty()) return false;
  const std::string& launched = evidence.job.rank(renumbered.front()).start.at(NoteKind::kLaunchedAs);
  const std::string size = launched.substr(launched.find('/') + 1);
  if (size == std::to_string(evidence.job.size())) return false;
  finding.message = fmt::format("{} joined a world of {} ranks, but the launcher's WORLD_SIZE is {}",
                                name_ranks(renumbered), evidence.job.size(), size);
  finding.hint =
      "take the world size from the launcher: leave out the argument world_size, or start as many ranks as it says.";
  return true;
}

bool word_addresses(const Evidence& evidence, const Ranks& starting, Finding& finding) {
  std::map<std::string, Ranks> addresses;
  for (const Rank rank : ranks_noting(evidence, starting, NoteKind::kRendezvous))
    addresses[evidence.job.rank(rank).start.at(NoteKind::kRendezvous)].push_back(rank);
  // With a rank absent, different spellings of one host are more likely than different hosts.
  if (addresses.size() < 2 || std::ssize(starting) != evidence.job.size()) return false;
  const auto odd = std::ranges::min_element(addresses, {}, [](const auto& entry) { return entry.second.size(); });
  const auto& other = *(odd != addresses.begin() ? addresses.begin() : std::next(odd));
  if (2 * odd->second.size() < starting.size()) finding.culprits = odd->second;
  finding.message = fmt::format("the ranks meet at different addresses: {} at {}, {} at {}", name_ranks(odd->second),
                                odd->first, name_ranks(other.second), other.first);
  finding.hint = "give all ranks the same MASTER_ADDR and MASTER_PORT, which must be those of rank 0's host.";
  return true;
}

}  // namespace

std::optional<Finding> find_bad_start(const Evidence& evidence) {
  const Ranks starting = evidence.ranks_where([&](Rank rank) {
    const RankState& state = evidence.job.rank(rank);
    return state.is_starting() && state.last_call->library().is_framework;
  });
  Finding finding{.kind = FindingKind::kArgumentMismatch};
  if (!word_contest(evidence, starting, finding) && !word_size(evidence, starting, finding) &&
      !word_addresses(evidence, starting, finding))
    return std::nullopt;
  // The missing ranks may yet come, from elsewhere.
  const auto has_given_up = [&](Rank rank) { return evidence.job.rank(rank).failed_wait.has_value(); };
  const Stop stop = evidence.situation.stop;
  if (stop != Stop::kHangTimeout && stop != Stop::kCannotGoOn && std::ranges::none_of(starting, has_given_up)) {
    finding.kind = FindingKind::kStall;
    finding.severity = stop == Stop::kStillRunning ? Severity::kNote : Severity::kWarning;
  }
  LocationList locations(evidence);
  for (const Rank rank : starting) locations.add(*evidence.job.rank(rank).last_call);
  finding.locations = locations.finish(finding.culprits);
  finding.consequences = describe_consequences(evidence, {}, false);
  return finding;
}

}  // namespace oddrank
