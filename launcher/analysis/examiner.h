// Brings what matters in the logs of any number of log sources into one aggregator, at once or bit by bit.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "launcher/analysis/excerpt_stream.h"
#include "launcher/analysis/log_source.h"
#include "launcher/base/progress.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/log_set.h"

namespace oddrank {

enum class Depth : std::uint8_t {
  kCommunication,  // the least that says whether a job can go on
  kFewestCalls,    // agreed calls are left out
  kUsual,          // kFewestCalls for a large run, and kEveryCall for a small run
  kEveryCall,
};

struct Examination {
  std::vector<LogSource*> sources;  // they must outlive the result
  const JobFile& job;
  Depth depth = Depth::kUsual;
  Nanoseconds cutoff = LogSet::kNoLimit;
  ProgressLine* progress = nullptr;
  // A run of more records of communication is large. Reading this many takes about half a second.
  std::uint64_t most_in_full = 1'000'000;
};

// Each examination feeds the attempts' states with what the logs have gained since the last. The findings depend
// neither on how the logs are spread over the sources, nor on when they are examined.
class Examiner {
 public:
  // Returns how many bytes it has taken from other nodes, for each of their logs.
  std::uint64_t examine(const Examination& task);
  LogSet& logs() { return logs_; }

 private:
  struct Offer {
    LogInfo info;
    std::vector<std::size_t> sources;  // the sources that can read the log; only its own host, if that can
  };

  void list(const Examination& task, request::List request);
  void add_offer(const Examination& task, LogInfo info, std::size_t source);
  // The cutoff on the log's own clock.
  [[nodiscard]] Nanoseconds cutoff_for(const Examination& task, const std::string& log,
                                       const format::FileHeader& header) const;
  void adopt(const Examination& task);
  std::vector<Assignment> assign(const Examination& task);
  BlockDigests scan(const Examination& task, std::vector<Assignment>& assignments, bool takes_digests);
  void set_clocks(const JobFile& job, const BlockDigests& digests);
  void align_by_meetings(const BlockDigests& digests);
  void observe(const JobFile& job);
  Plan make_plan(const Examination& task, const BlockDigests& digests, bool omits);
  void add_outages(const JobFile& job);

  LogSet logs_{std::vector<std::filesystem::path>()};
  std::map<std::string, Offer> offers_;
  bool has_several_jobs_ = false;
  std::set<ClockId> clocks_;
  std::map<ClockId, std::int64_t> offsets_;
  std::map<JobState*, std::uint64_t> attempt_numbers_;
};

// Returns the logs with their events fed.
LogSet load_run(const Examination& examination);

Observation shifted(Observation observation, std::int64_t offset);

// Passes the packed file to `write` in parts. False if it did not come whole.
bool fetch_log(LogSource& source, const std::string& name, const std::function<bool(std::string_view)>& write);

}  // namespace oddrank
