// Device memory: a rank that ran out of it, and one that uses much more than its peers.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::uint64_t kSmallestExcess = 256U << 20;

std::string describe(const Exhaustion& exhaustion) {
  const event::OutOfMemory& request = exhaustion.request;
  return fmt::format("ran out of memory on device {}, asking for {} with {} in use", request.device,
                     describe_bytes(request.requested), describe_bytes(request.in_use));
}

// Libraries try for large workspaces and go on without, so a rank that has kept in step since has recovered.
bool has_not_recovered(const RankState& rank) {
  const CallPtr& next = rank.out_of_memory->next_call;
  return !next || next->match != Match::kMatched;
}

void add_holders(const Evidence& evidence, Rank rank, const PoolUsage& pool, Finding& finding) {
  constexpr std::size_t kShown = 3;
  for (const PoolUsage::Holder& holder :
       std::span(pool.live_at_peak).first(std::min(pool.live_at_peak.size(), kShown))) {
    finding.details.push_back(fmt::format("At its peak, rank {} held {} in {} block{} from {}.", rank,
                                          describe_bytes(holder.bytes), holder.blocks, holder.blocks == 1 ? "" : "s",
                                          name_place(evidence, holder.site)));
  }
}

struct Peak {
  Rank rank;
  int device;
  const PoolUsage* usage;
};

std::vector<Peak> peaks_in(const JobState& job, Pool pool) {
  std::vector<Peak> peaks;
  for (Rank rank = 0; rank < job.size(); ++rank) {
    std::optional<Peak> highest;
    for (const auto& [device, usage] : job.rank(rank).usage.devices()) {
      if (usage.pool(pool).peak > (highest ? highest->usage->peak : 0)) highest = {rank, device, &usage.pool(pool)};
    }
    if (highest) peaks.push_back(*highest);
  }
  std::ranges::stable_sort(peaks, {}, [](const Peak& peak) { return peak.usage->peak; });
  return peaks;
}

}  // namespace

void trace_to_memory(const Evidence& evidence, Finding& finding) {
  const Ranks exhausted =
      evidence.ranks_where([&](Rank rank) { return evidence.job.rank(rank).out_of_memory.has_value(); });
  Ranks causes;
  std::ranges::copy_if(exhausted, std::back_inserter(causes), [&](Rank rank) {
    const bool is_suspect = finding.culprits.empty() || std::ranges::count(finding.culprits, rank) != 0;
    return is_suspect && has_not_recovered(evidence.job.rank(rank));
  });
  if (causes.empty()) {
    if (!exhausted.empty() && exhausted == finding.culprits) {
      const Exhaustion& earlier = *evidence.job.rank(exhausted.front()).out_of_memory;
      finding.details.push_back(fmt::format("Earlier, at {}, rank {} {}.", name_place(evidence, earlier.site),
                                            exhausted.front(), describe(earlier)));
    }
    return;
  }

  const RankState& first = evidence.job.rank(causes.front());
  const event::OutOfMemory& request = first.out_of_memory->request;
  const bool is_everyone = std::ssize(causes) == evidence.job.size() && causes.size() > 1;
  finding.consequences.insert(finding.consequences.begin(), std::move(finding.message));
  finding.message =
      fmt::format("{} {}", is_everyone ? "every rank" : name_ranks(causes), describe(*first.out_of_memory));
  if (finding.severity == Severity::kError) finding.kind = FindingKind::kRankFailure;
  finding.culprits = is_everyone ? Ranks{} : causes;
  finding.hint = "make it need less memory. If the program catches the error, all ranks must agree on what to do next.";
  if (const auto usage = first.usage.devices().find(request.device); usage != first.usage.devices().end()) {
    add_holders(evidence, causes.front(), usage->second.pool(request.pool), finding);
  }
  LocationList locations(evidence);
  for (const Rank rank : causes) locations.add(rank, "ran out of memory", evidence.job.rank(rank).out_of_memory->site);
  const std::vector<Location> rows = locations.finish(causes);
  finding.locations.insert(finding.locations.begin(), rows.begin(), rows.end());
}

std::optional<Finding> find_memory_imbalance(const Evidence& evidence) {
  // A caching allocator's own figures say more than what it has taken from the driver.
  std::vector<Peak> peaks = peaks_in(evidence.job, Pool::kTensors);
  if (peaks.size() < 2) peaks = peaks_in(evidence.job, Pool::kDriver);
  if (peaks.size() < 2) return std::nullopt;
  const std::uint64_t usual = peaks[(peaks.size() - 1) / 2].usage->peak;
  std::erase_if(peaks,
                [&](const Peak& peak) { return peak.usage->peak < usual + std::max(usual / 2, kSmallestExcess); });
  if (peaks.empty()) return std::nullopt;

  Finding finding{
      .kind = FindingKind::kMemoryImbalance,
      .severity = Severity::kNote,
      .hint = "if the ranks do the same work, look for data that only this one keeps, or for uneven batches."};
  LocationList locations(evidence);
  for (const Peak& peak : peaks) {
    finding.culprits.push_back(peak.rank);
    const auto& holders = peak.usage->live_at_peak;
    locations.add(peak.rank, "took the most memory", holders.empty() ? nullptr : holders.front().site);
  }
  std::ranges::sort(finding.culprits);
  finding.message = fmt::format("{} used up to {} of device memory, where {} is usual", name_ranks(finding.culprits),
                                describe_bytes(peaks.back().usage->peak), describe_bytes(usual));
  add_holders(evidence, peaks.back().rank, *peaks.back().usage, finding);
  finding.locations = locations.finish(finding.culprits);
  return finding;
}

}  // namespace oddrank
