// Follows a running job, on one node or many, by examining what its logs gain.
#pragma once

#include "launcher/cluster/examination_schedule.h"
#include "launcher/cluster/heartbeat_source.h"
#include "launcher/job/job.h"
#include "launcher/runs/stack_sampler.h"
#include "launcher/supervisor/reading_budget.h"
#include "launcher/supervisor/run_context.h"

namespace oddrank {

inline constexpr Nanoseconds kPollInterval = 100 * kMillisecond;

class Monitor {
 public:
  explicit Monitor(RunContext& context);

  std::optional<Job::Interruption> sleep(Job& job);
  // Takes in the news. Returns the moment that the logs have been read up to, if they have just been examined.
  std::optional<Nanoseconds> keep_up();
  // Examines the logs now. A launch whose logs turn out to belong with others is made anew, here or in `sample`.
  void catch_up();
  void sample(const std::vector<SampledRank>& ranks);
  LogSet& logs() { return examiner_.logs(); }

  [[nodiscard]] bool has_seen_ranks();
  // Ranks that the supervisor has ended do not count, even if they cannot be killed.
  [[nodiscard]] std::size_t count_living_ranks();
  // Whether something is left to wait for, once the command has ended. Another node's `oddrank run` counts until its
  // command has ended.
  [[nodiscard]] bool has_work_left();
  // Whether this host has living ranks, and all of them are suspended.
  [[nodiscard]] bool are_ranks_suspended() { return are_all_suspended(own_.logs()); }
  // When a rank on any node last recorded anything, computed, read or wrote.
  [[nodiscard]] Nanoseconds last_movement();
  // Makes `keep_up` return a moment by then, whatever the ranks do.
  void look_again_by(Nanoseconds time) { next_look_ = std::min(next_look_, time); }

  // Takes in the logs of the collectors that ranks started, since a launcher may kill those along with the ranks.
  void release_collectors();
  // Asks the other nodes' `oddrank run` to end the ranks of these logs.
  void stop_ranks(std::vector<std::string> logs) { hub_.tell_all(message::Stop{std::move(logs)}); }
  // Brings all logs into the run's folder. Returns false if a log that the job file needs is missing.
  bool gather();
  // Examines the rest of the logs that have been gathered.
  void catch_up_with_gathered();
  // The status of the first other node whose command failed, or 0 if none did.
  [[nodiscard]] int exit_status_of_nodes();

 private:
  bool is_examination_due(Nanoseconds now);
  void take_own_heartbeat();
  [[nodiscard]] JobHeartbeat sum_heartbeats(Nanoseconds now);
  std::vector<Node*> nodes_in_touch();
  void release_finished_nodes(Nanoseconds now);
  void release(const std::vector<Node*>& nodes);
  void await_nodes();
  bool has_heard_all_ranks();
  [[nodiscard]] std::size_t count_own_ranks() const;

  const Clock& clock_;
  Hub& hub_;
  JobFile& job_file_;
  std::filesystem::path own_folder_;  // where this host's ranks write
  const RunFolder& folder_;           // where all logs end up; a guest moves
  LogServer own_;
  std::unique_ptr<LogServer> gathered_;
  std::vector<LogSource*> sources_;
  Examiner examiner_;
  ReadingBudget budget_;
  std::uint64_t last_backlog_ = 0;
  Nanoseconds next_look_ = LogSet::kNoLimit;
  MovementWatch movement_;
  // These are for a job that spans nodes.
  HeartbeatSource heartbeat_source_{own_};
  message::Heartbeat own_heartbeat_;
  message::RankList own_rank_list_;
  ExaminationSchedule schedule_;
  std::map<const Node*, Nanoseconds> ended_at_;
};

}  // namespace oddrank
