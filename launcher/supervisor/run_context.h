// Holds where a run takes place: its folders, its job file, and its end of the network.
#pragma once

#include <map>

#include "launcher/cluster/hub.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/run_folder.h"
#include "launcher/supervisor/run_options.h"

namespace oddrank {

// The file in a run's folder in which `oddrank env` leaves its invitation for `oddrank watch`.
inline constexpr const char* kWatchInvitationFile = "invitation";

struct RunContext {
  // Throws UsageError, and then leaves nothing behind.
  explicit RunContext(const RunOptions& options, Clock clock = system_clock);

  // Takes up a folder that `oddrank env` has prepared. Without its invitation, no other node can call.
  RunContext(const RunOptions& options, const RunFolder& prepared, const std::optional<Invitation>& invitation);

  // The environment variables that tell the job's processes of the folders and the network.
  [[nodiscard]] std::map<std::string, std::string> settings() const;
  // Opens the hub once the job is known to span nodes. If another node is the aggregator, returns its invitation.
  std::optional<Invitation> find_role();
  bool write_job_file() const { return RunFolder::write(folder.job_file(), job_file.to_text()); }
  void lead();
  // Removes what the job left for `find_role`, which includes the secret.
  void tidy() const;
  // Gives up the run's folders, when the job could not be started.
  void release() const;

  const RunOptions& options;
  Clock clock;
  Hub hub;
  RunFolder folder;
  JobFile job_file;
  std::filesystem::path own_logs;  // where this host's ranks write

 private:
  bool has_invitation_ = false;
};

}  // namespace oddrank
