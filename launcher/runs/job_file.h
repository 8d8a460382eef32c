// Reads and writes job.json, which holds what only the supervisor saw, so that a later analysis equals the live one.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "aggregator/result/finding.h"
#include "aggregator/result/situation.h"
#include "aggregator/state/rank_state.h"

namespace oddrank {

struct JobOutage : Outage {
  std::string job;  // with the size, it names the attempt
  int world_size = 0;
};

struct JobFile {
  std::vector<std::string> command;
  std::string directory;
  std::optional<std::string> level;
  // When the job was cut short, events after `now` are its death throes and are left out.
  Situation situation;
  std::map<std::string, Observation> observations;  // by the log's file name
  std::string host;                                 // where `oddrank run` ran. All times here are on its clock
  std::string local_folder;  // with a host's name appended, where that host keeps its logs until the end
  std::map<std::string, std::int64_t> clock_offsets;  // by the log's file name; only if there were several hosts
  bool spans_nodes = false;
  std::vector<JobOutage> outages;
  int expected_ranks = 0;
  std::vector<std::string> libraries;  // folders whose files are not the user's code, each with a slash at its end
  // The launches whose logs have wrapped, and what was found in them while their records were still there.
  std::vector<int> wrapped_launches;
  std::vector<Finding> findings;

  // When and why the supervisor ended the world of this log, if it did.
  [[nodiscard]] std::optional<Situation> stop_of(const std::string& log) const;
  [[nodiscard]] std::string to_text() const;
  // Nothing if the file is missing or damaged. Throws NewerLogFormat.
  static std::optional<JobFile> read(const std::filesystem::path& file);
};

}  // namespace oddrank
