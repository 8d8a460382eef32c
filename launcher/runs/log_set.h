// Keeps the logs of a run, and the state of each attempt that they belong to.
#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "aggregator/state/job_state.h"
#include "launcher/runs/log_finder.h"
#include "launcher/runs/rank_log.h"
#include "launcher/runs/worlds.h"

namespace oddrank {

// One launch of a set of ranks. A restart, another world, or a script that runs several jobs, makes more.
struct Attempt {
  std::vector<World> worlds;  // several if they share groups
  JobState state;
  std::map<Rank, RankLog> logs;
  std::set<std::string> hosts;
  int number = 1;  // 2 for the first restart
  // The source text that checks have asked for, by file and line, since a running job is diagnosed again and again.
  std::map<std::pair<std::string, int>, std::string> source_lines;
  std::map<std::pair<std::string, int>, std::vector<std::string>> source_passages;

  // When and why the supervisor ended these ranks, if it did.
  [[nodiscard]] std::optional<Situation> stopped() const;
  // The situation in which to judge the attempt, given that of the whole job.
  [[nodiscard]] Situation situation_within(Situation job_situation) const;
};

// Finds the logs of a run, or takes them in, and sorts them into attempts.
class LogSet {
 public:
  static constexpr Nanoseconds kNoLimit = ~Nanoseconds{0};

  explicit LogSet(std::filesystem::path folder) : finder_({std::move(folder)}) {}
  explicit LogSet(std::vector<std::filesystem::path> folders) : finder_(std::move(folders)) {}

  // Finds the logs in the folders, for a view that reads them itself. Throws NewerLogFormat.
  void discover();
  // Takes in logs that were found elsewhere, oldest first, and sorts all logs anew.
  void adopt(std::vector<RankLog> logs);
  void add_problem(const std::string& problem);

  [[nodiscard]] std::list<Attempt>& attempts() { return attempts_; }
  // Call this when the logs have been fed, to mark the worlds that cannot be told apart.
  void note_contested_worlds();
  // Files that are no use as logs, and the explanations that processes left in place of a log.
  [[nodiscard]] const std::vector<std::string>& problems() const { return problems_; }
  [[nodiscard]] bool has_seen(const std::string& name) const {
    return adopted_.contains(name) || finder_.has_seen(name);
  }

  template <class Visitor>
  void for_each_log(Visitor visit) {
    for (Attempt& attempt : attempts_) {
      for (auto& [rank, log] : attempt.logs) visit(log);
    }
  }
  std::vector<RankLog*> all_logs();

 private:
  void regroup(std::vector<RankLog>&& fresh);

  LogFinder finder_;
  std::set<std::string> adopted_;
  std::vector<LogFacts> facts_;  // of the logs in `attempts_`, oldest first
  std::list<Attempt> attempts_;
  std::vector<std::string> problems_;
};

}  // namespace oddrank
