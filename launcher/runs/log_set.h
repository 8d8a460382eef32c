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

namespace oddrank {

// One launch of a set of ranks. An elastic restart, or a script that runs several jobs, makes more.
struct Attempt {
  std::string job;
  JobState state;
  std::map<Rank, RankLog> logs;
  std::set<std::string> hosts;

  // When and why the supervisor ended these ranks, if it did.
  [[nodiscard]] std::optional<Situation> stopped() const;
  // The situation in which to judge the attempt, given that of the whole job.
  [[nodiscard]] Situation situation_within(Situation job_situation) const;
};

// Finds the logs of a run as they appear, sorts them into attempts, and feeds them to the aggregator.
class LogSet {
 public:
  static constexpr Nanoseconds kNoLimit = ~Nanoseconds{0};

  explicit LogSet(std::filesystem::path folder) : finder_({std::move(folder)}) {}
  explicit LogSet(std::vector<std::filesystem::path> folders) : finder_(std::move(folders)) {}

  // Throws NewerLogFormat.
  void discover(Nanoseconds cutoff = kNoLimit);
  // Takes in a log that was found elsewhere. Logs must be adopted oldest first.
  void adopt(RankLog log, std::size_t found_together);
  void add_problem(const std::string& problem);
  // Reads events up to `cutoff`, and passes on the observations. False if that takes longer than `budget`.
  bool feed(Nanoseconds cutoff = kNoLimit, Nanoseconds budget = kNoLimit);

  [[nodiscard]] std::list<Attempt>& attempts() { return attempts_; }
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
  Attempt* attempt_for(const LogReader& reader);

  LogFinder finder_;
  std::set<std::string> adopted_;
  std::list<Attempt> attempts_;
  std::vector<std::string> problems_;
};

}  // namespace oddrank
