// Starts a job's command, and watches and ends its processes.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "launcher/job/job.h"
#include "launcher/job/process_tree.h"
#include "launcher/job/signal_witness.h"
#include "tracer/base/file_descriptor.h"

namespace oddrank {

// The job's command and everything that descends from it.
class JobProcess final : public Job {
 public:
  // Throws UsageError if the command cannot be started.
  JobProcess(const std::vector<std::string>& command, const std::vector<std::string>& environment);

  using Job::wait;
  std::optional<Interruption> wait(Nanoseconds timeout, int also) override;
  [[nodiscard]] std::optional<int> exit_status() const override { return exit_status_; }
  [[nodiscard]] int descriptor() const override { return signals_.get(); }
  [[nodiscard]] bool has_processes() const override { return !processes().empty(); }
  void pass_on(int signal) override;
  bool end_ranks(const std::vector<pid_t>& ranks) override;
  [[nodiscard]] std::optional<Nanoseconds> cpu_time_of(Launchers launchers) const override;
  void end(Launchers launchers, Nanoseconds patience) override { end(find(launchers), patience); }
  void end_all(Nanoseconds patience) override;

 private:
  [[nodiscard]] Processes processes() const;
  [[nodiscard]] Processes find(Launchers launchers) const;
  void end(const Processes& doomed, Nanoseconds patience);
  void reap();
  void take_signals();
  void pass_on_to_children(int signal);

  sigset_t original_mask_{};
  FileDescriptor signals_;
  SignalWitness witness_;
  pid_t pid_ = 0;
  std::optional<int> exit_status_;
  std::optional<Interruption> interruption_;  // that `wait` has yet to return
  int last_request_ = 0;
  Nanoseconds last_request_at_ = 0;
  std::set<pid_t> told_;  // the processes that the last signal was passed on to
  Processes launchers_of_ended_ranks_;
};

}  // namespace oddrank
