// Monitors a job on one node by reading every record of every rank as it is written.
#pragma once

#include "launcher/runs/movement_watch.h"
#include "launcher/runs/rank_process.h"
#include "launcher/supervisor/monitor.h"

namespace oddrank {

class RecordMonitor final : public Monitor {
 public:
  RecordMonitor(const std::filesystem::path& folder, bool may_give_up, Clock clock)
      : clock_(std::move(clock)), logs_(folder), may_give_up_(may_give_up) {}

  std::optional<Job::Interruption> sleep(Job& job) override;
  std::optional<Nanoseconds> keep_up() override;
  void catch_up(Nanoseconds cutoff) override;
  void sample(const std::vector<SampledRank>& ranks) override;
  LogSet& logs() override { return logs_; }
  bool has_seen_ranks() override { return !logs_.attempts().empty(); }
  std::size_t count_living_ranks() override;
  bool are_ranks_suspended() override { return are_all_suspended(logs_.all_logs()); }
  Nanoseconds last_movement() override { return movement_.last_movement(logs_.all_logs(), clock_()); }

  // Whether reading takes more than its share of a core.
  [[nodiscard]] bool is_too_costly() const;

 private:
  void look_around(Nanoseconds cutoff);
  std::uint64_t backlog();

  Clock clock_;
  LogSet logs_;
  DeathWatch deaths_;
  MovementWatch movement_;
  bool may_give_up_;
  bool is_swamped_ = false;
  bool is_caught_up_ = true;
  Nanoseconds last_round_ = clock_();
  Nanoseconds debt_ = 0;
};

}  // namespace oddrank
