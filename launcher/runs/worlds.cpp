#include "launcher/runs/worlds.h"

#include <algorithm>
#include <utility>

namespace oddrank {
namespace {

bool has_flag(const LogFacts& log, std::uint32_t flag) { return (log.identity.flags & flag) != 0; }

// A process leaves an idle log behind when it joins with other numbers than expected, or replaces itself with exec.
std::vector<const LogFacts*> without_idle_logs(const std::vector<LogFacts>& logs) {
  const bool has_real_rank =
      !std::ranges::all_of(logs, [](const LogFacts& log) { return has_flag(log, identity_flags::kAlone); });
  std::set<std::tuple<std::uint32_t, std::uint64_t, std::string>> later_processes;
  std::vector<const LogFacts*> kept;
  for (auto log = logs.rbegin(); log != logs.rend(); ++log) {
    const bool is_last =
        later_processes.emplace(log->header.pid, log->header.process_start, log->header.host.data()).second;
    const bool is_idle = log->header.lanes[static_cast<std::size_t>(format::Lane::kCommunication)].written == 0 ||
                         has_flag(*log, identity_flags::kSingleton);
    if ((is_last || !is_idle) && !(has_real_rank && has_flag(*log, identity_flags::kAlone))) kept.push_back(&*log);
  }
  std::ranges::reverse(kept);
  return kept;
}

using Places = std::set<std::pair<std::uint64_t, std::uint32_t>>;

struct Linked {
  std::vector<World> worlds;
  Places places;
};

// Only the logs of one host are surely in order, so each host goes through a job's worlds by itself.
std::vector<Linked> sort_into_worlds(const std::vector<const LogFacts*>& logs) {
  std::vector<Linked> all;
  std::map<std::pair<std::string, std::uint32_t>, std::vector<std::size_t>> by_job;
  for (const LogFacts* log : logs) {
    const auto rank = static_cast<Rank>(log->identity.rank);
    std::vector<std::size_t>& candidates = by_job[{log->identity.job, log->identity.world_size}];
    const auto is_taken = [&](std::size_t index) { return all[index].worlds.front().logs.contains(rank); };
    std::optional<std::size_t> chosen;
    for (const std::size_t index : candidates) {
      if (!chosen || is_taken(*chosen) || all[index].worlds.front().hosts.contains(log->header.host.data()))
        chosen = index;
    }
    if (!chosen || is_taken(*chosen)) {
      chosen = candidates.emplace_back(all.size());
      all.push_back({{{log->identity.job, static_cast<int>(log->identity.world_size)}}, {}});
    }
    Linked& own = all[*chosen];
    own.worlds.front().logs.emplace(rank, log->name);
    own.worlds.front().hosts.emplace(log->header.host.data());
    own.places.insert(log->links->begin(), log->links->end());
  }
  return all;
}

// Launches that follow each other may use one key again, but then they also take the same places.
bool share_a_group(const Places& one, const Places& other) {
  const auto has_key = [&](const auto& place) {
    const auto near = other.lower_bound({place.first, 0});
    return near != other.end() && near->first == place.first;
  };
  return std::ranges::any_of(one, has_key) &&
         std::ranges::none_of(one, [&](const auto& place) { return other.contains(place); });
}

int size_of(const Linked& launch) { return launch.worlds.back().first_rank + launch.worlds.back().size; }

void absorb(Linked& launch, Linked& other) {
  for (World& world : std::exchange(other.worlds, {})) {
    world.first_rank = size_of(launch);
    launch.worlds.push_back(std::move(world));
  }
  launch.places.merge(other.places);
}

}  // namespace

std::vector<std::vector<World>> plan_launches(const std::vector<LogFacts>& logs) {
  std::vector<Linked> all = sort_into_worlds(without_idle_logs(logs));
  std::vector<std::vector<World>> launches;
  for (auto launch = all.begin(); launch != all.end(); ++launch) {
    const auto is_linked = [&](const Linked& other) {
      return !other.worlds.empty() && share_a_group(other.places, launch->places) &&
             size_of(*launch) + size_of(other) <= static_cast<int>(kMaxWorldSize);
    };
    while (!launch->places.empty()) {
      const auto other = std::find_if(std::next(launch), all.end(), is_linked);
      if (other == all.end()) break;
      absorb(*launch, *other);
    }
    // Which world came up first is a race, and must not decide the ranks' numbers.
    std::ranges::stable_sort(launch->worlds, std::greater{}, &World::size);
    for (Rank first = 0; World & world : launch->worlds) world.first_rank = std::exchange(first, first + world.size);
    if (!launch->worlds.empty()) launches.push_back(launch->worlds);
  }
  return launches;
}

// Such a name is "torchrun ID, port N, restart R". The port may change with a restart.
bool is_restart_of(const std::string& earlier_job, const std::string& later_job) {
  const auto run_of = [](const std::string& job) { return job.substr(0, job.find(", port ")); };
  const auto round_of = [](const std::string& job) {
    const std::string rest = job.substr(std::min(job.find(", restart "), job.size()));
    return rest.substr(0, rest.find(',', 1));
  };
  return later_job.starts_with("torchrun ") && run_of(earlier_job) == run_of(later_job) &&
         round_of(earlier_job) != round_of(later_job) && round_of(later_job) != ", restart 0";
}

}  // namespace oddrank
