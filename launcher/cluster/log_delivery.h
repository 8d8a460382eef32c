// Puts packed logs into a run's folder.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "launcher/analysis/log_server.h"

namespace oddrank {

// Writes a packed log, which appears under its name only once it is whole.
class PackedLogFile {
 public:
  // Names come from other hosts, and must not lead out of the folder.
  static bool is_proper_name(const std::string& name);

  PackedLogFile(const std::filesystem::path& folder, const std::string& name);
  PackedLogFile(const PackedLogFile&) = delete;
  PackedLogFile& operator=(const PackedLogFile&) = delete;
  ~PackedLogFile();

  // These set errno when they fail. No descriptor is kept between them.
  bool append(std::string_view bytes);
  bool finish();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;
};

// Keeps a process's reason for not being recorded.
void store_explanation(const std::filesystem::path& folder, const std::string& text);

// Packs this host's logs from `source` into `folder`, and removes what has arrived there. Returns whether all has.
// With `keeps_copies`, a log that is there already is not packed again.
bool move_logs(const LogServer& logs, const std::filesystem::path& source, const std::filesystem::path& folder,
               bool keeps_copies);

void move_local_logs(const std::filesystem::path& source, const std::filesystem::path& folder);

// Removes a node's own folder of logs, whose contents are safe elsewhere.
void remove_local_folder(const std::filesystem::path& folder);

}  // namespace oddrank
