// Sorts a run's logs into worlds, and the worlds into launches.
#pragma once

#include <map>
#include <set>

#include "launcher/runs/rank_log.h"

namespace oddrank {

// The ranks that met at one rendezvous.
struct World {
  std::string job;
  int size = 0;
  Rank first_rank = 0;               // within its launch
  std::map<Rank, std::string> logs;  // their names, by the rank within the world
  std::set<std::string> hosts;
};

// A log as it describes itself, whatever it has been renumbered to.
struct LogFacts {
  std::string name;
  format::FileHeader header;
  event::Identity identity;
  const Links* links;
};

// `logs` are oldest first. Worlds that share a group form one launch, in which their ranks are numbered in a row. Logs
// that have nothing to add, as of a process that only started the ranks, are left out.
std::vector<std::vector<World>> plan_launches(const std::vector<LogFacts>& logs);

// Whether torchrun started the later world in place of the earlier one.
bool is_restart_of(const std::string& earlier_job, const std::string& later_job);

}  // namespace oddrank
