// Holds the stacks of a job's ranks, taken from outside or pasted, and says who is the odd one.
#pragma once

#include <string>
#include <vector>

#include "aggregator/state/rank_state.h"
#include "report/report.h"

namespace oddrank {

struct RankSnapshot {
  Rank rank = 0;
  int process = 0;  // 0 if it is not known
  std::string host;
  std::vector<std::vector<Frame>> threads;  // the main thread first
  bool has_moved = false;                   // its lines changed, or it moved data, while it was watched
  bool is_at_work = false;                  // it used the processor
  bool is_suspended = false;
  std::vector<Blockage> blockages;
  std::string gil_holder;  // the place of the thread that holds the GIL, if the main thread waits for that
};

struct Snapshot {
  int world_size = 0;
  std::vector<RankSnapshot> ranks;
  Ranks gone;               // their processes should be on a host that was looked at, and are not
  Nanoseconds watched = 0;  // 0 for a single look
  bool has_timed_out = false;
  bool are_ranks_known = true;  // otherwise the processes have merely been numbered
  std::vector<std::string> command;
  std::string directory;
  std::vector<std::string> notes;
};

// Files in the folders `libraries` are not the user's code.
Report report_on(Snapshot snapshot, const std::vector<std::string>& libraries);

}  // namespace oddrank
