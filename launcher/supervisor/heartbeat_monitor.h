// Monitors a job by its heartbeats, for several nodes and for ranks that write too quickly to be read in full.
#pragma once

#include "launcher/cluster/examination_schedule.h"
#include "launcher/cluster/heartbeat_source.h"
#include "launcher/cluster/hub.h"
#include "launcher/supervisor/monitor.h"
#include "launcher/supervisor/run_options.h"

namespace oddrank {

// Follows only heartbeats, and examines the logs when the heartbeats look wrong.
class HeartbeatMonitor final : public Monitor {
 public:
  // `own_folder` is where this host's ranks write, and `folder` where all logs end up.
  HeartbeatMonitor(const RunOptions& options, Hub& hub, JobFile& job_file, const std::filesystem::path& own_folder,
                   const std::filesystem::path& folder, Clock clock);

  std::optional<Job::Interruption> sleep(Job& job) override;
  std::optional<Nanoseconds> keep_up() override;
  void catch_up(Nanoseconds cutoff) override;
  void sample(const std::vector<SampledRank>& ranks) override;
  LogSet& logs() override { return logs_; }
  bool has_seen_ranks() override;
  std::size_t count_living_ranks() override;
  // Another node's `oddrank run` counts until its command has ended.
  bool has_work_left() override;
  bool are_ranks_suspended() override { return are_all_suspended(own_.logs()); }
  Nanoseconds last_movement() override;
  void look_again_by(Nanoseconds time) override { next_look_ = std::min(next_look_, time); }

  // Takes in the logs of the collectors that ranks started, since a launcher may kill those along with the ranks.
  void release_collectors();
  // Asks the other nodes' `oddrank run` to end the ranks of these logs.
  void stop_ranks(std::vector<std::string> logs) { hub_.tell_all(message::Stop{std::move(logs)}); }
  // Brings all logs into the folder. Returns false if a log that the job file needs is missing.
  bool gather();
  // The status of the first other node whose command failed, or 0 if none did.
  [[nodiscard]] int exit_status_of_nodes();

 private:
  [[nodiscard]] JobHeartbeat sum_heartbeats(Nanoseconds now);
  std::vector<Node*> nodes_in_touch();
  void release_finished_nodes(Nanoseconds now);
  void release(const std::vector<Node*>& nodes);
  void await_nodes();
  bool has_heard_all_ranks();
  [[nodiscard]] std::size_t count_own_ranks() const;

  Clock clock_;
  Hub& hub_;
  JobFile& job_file_;
  std::filesystem::path own_folder_;
  std::filesystem::path folder_;
  LogServer own_;
  HeartbeatSource heartbeat_source_{own_};
  message::Heartbeat own_heartbeat_;
  message::RankList own_rank_list_;
  ExaminationSchedule schedule_;
  Nanoseconds next_look_ = LogSet::kNoLimit;
  std::vector<LogSource*> sources_;
  LogSet logs_{std::vector<std::filesystem::path>()};
  std::map<const Node*, Nanoseconds> ended_at_;
};

}  // namespace oddrank
