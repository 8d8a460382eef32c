#include "launcher/runs/movement_watch.h"

#include <unistd.h>

#include <utility>

#include "launcher/runs/rank_process.h"

namespace oddrank {
namespace {

// The ranks may wait for their own children, or for something else that the job's script has started.
Effort measure_job(const std::set<pid_t>& ranks, Nanoseconds now) {
  const Processes family = with_descendants(list_processes(), [&, self = getpid()](const Process& process) {
    return process.info.parent == self || ranks.contains(process.pid);
  });
  std::set<pid_t> launchers;
  for (auto process = family.rbegin(); process != family.rend(); ++process) {
    if (ranks.contains(process->pid) || launchers.contains(process->pid)) launchers.insert(process->info.parent);
  }
  for (const pid_t rank : ranks) launchers.erase(rank);
  return {family, launchers, now};
}

}  // namespace

Nanoseconds MovementWatch::last_movement(const std::vector<RankLog*>& logs, Nanoseconds now) {
  if (now < last_look_ + kSecond) return last_movement_;
  last_look_ = now;
  std::set<pid_t> ranks;
  std::uint64_t records = 0;
  for (RankLog* log : logs) {
    if (log->observation.is_gone || !is_local(*log)) continue;
    log->reader.freeze();
    ranks.insert(static_cast<pid_t>(log->reader.header().pid));
    records += 1 + log->reader.written(format::Lane::kCommunication) + log->reader.written(format::Lane::kActivity);
  }
  if (std::exchange(records_, records) != records || ranks.empty()) {
    effort_.reset();
    return last_movement_ = ranks.empty() ? 0 : now;
  }
  const std::optional<Effort> earlier = std::exchange(effort_, measure_job(ranks, now));
  if (earlier && !effort_->at_work_since(*earlier).empty()) last_movement_ = now;
  return last_movement_;
}

}  // namespace oddrank
