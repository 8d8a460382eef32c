// Starts a job's command, and watches and ends its processes.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "launcher/supervisor/job.h"
#include "tracer/base/file_descriptor.h"

namespace oddrank {

// The job's command and everything that descends from it. No other process is ever signalled.
class JobProcess final : public Job {
 public:
  // Throws UsageError if the command cannot be started.
  JobProcess(const std::vector<std::string>& command, const std::vector<std::string>& environment);

  using Job::wait;
  std::optional<Interruption> wait(Nanoseconds timeout, int also) override;
  [[nodiscard]] std::optional<int> exit_status() const override { return exit_status_; }
  [[nodiscard]] int descriptor() const override { return signals_.get(); }
  [[nodiscard]] bool has_idle_mpi_launcher() const override;
  void pass_on(int signal) override;
  void end_all(Nanoseconds patience) override;

 private:
  [[nodiscard]] static bool has_descendants();
  void reap();

  FileDescriptor signals_;
  pid_t pid_ = 0;
  std::optional<int> exit_status_;
};

}  // namespace oddrank
