// job.json: what the supervisor saw that no rank could log. With it, a later analysis equals the live one.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "aggregator/rank_state.h"
#include "aggregator/situation.h"

namespace oddrank {

struct JobRecord {
  std::vector<std::string> command;
  std::string directory;
  std::optional<std::string> level;
  // When the job was cut short, events after `now` are its death throes and are left out.
  Situation situation;
  std::map<std::string, Observation> observations;  // by the log's file name

  [[nodiscard]] std::string to_text() const;
  // Nothing if the file is missing or damaged. Throws NewerLogFormat.
  static std::optional<JobRecord> read(const std::filesystem::path& file);
};

}  // namespace oddrank
