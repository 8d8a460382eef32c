#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <set>
#include <string>

#include "aggregator/world.h"
#include "tracer/log/reader.h"

namespace oddrank {

struct RankLog {
  LogReader reader;
  Observation observation;
  Nanoseconds read_up_to = 0;

  [[nodiscard]] std::string name() const { return reader.path().filename(); }
};

// One launch of a set of ranks. An elastic restart, or a script that runs several jobs, makes more.
struct Attempt {
  std::string job;
  World world;
  std::map<Rank, RankLog> logs;
};

// Finds the logs of a run as they appear, sorts them into attempts, and feeds them to the aggregator.
class LogSet {
 public:
  static constexpr Nanoseconds kNoLimit = ~Nanoseconds{0};

  explicit LogSet(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Throws NewerLogFormat.
  void discover(Nanoseconds cutoff = kNoLimit);
  // Reads events up to `cutoff`, and passes on the observations. False if `deadline` came first.
  bool feed(Nanoseconds cutoff = kNoLimit, Nanoseconds deadline = kNoLimit);

  [[nodiscard]] std::list<Attempt>& attempts() { return attempts_; }
  // Files that are no use as logs, and what processes left word of instead of a log.
  [[nodiscard]] const std::vector<std::string>& problems() const { return problems_; }
  [[nodiscard]] bool has_seen(const std::string& name) const { return seen_.contains(name); }

  template <class Visitor>
  void for_each_log(Visitor visit) {
    for (Attempt& attempt : attempts_) {
      for (auto& [rank, log] : attempt.logs) visit(log);
    }
  }

 private:
  void adopt(LogReader reader);

  std::filesystem::path folder_;
  std::set<std::string> seen_;
  std::list<Attempt> attempts_;
  std::vector<std::string> problems_;
};

}  // namespace oddrank
