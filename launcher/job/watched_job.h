// Stands for a job that was started elsewhere, and that `oddrank watch` follows by its logs alone.
#pragma once

#include <filesystem>

#include "launcher/job/job.h"
#include "tracer/base/file_descriptor.h"

namespace oddrank {

class WatchedJob final : public Job {
 public:
  // What ends the job. With neither, it is over when its ranks have come and gone.
  struct End {
    std::optional<std::string> file;  // its existence
    std::optional<int> process;       // its exit
  };

  explicit WatchedJob(End end);

  using Job::wait;
  std::optional<Interruption> wait(Nanoseconds timeout, int also) override;
  [[nodiscard]] std::optional<int> exit_status() const override { return is_over_ ? std::optional(0) : std::nullopt; }
  [[nodiscard]] int descriptor() const override { return signals_.get(); }
  [[nodiscard]] bool has_processes() const override { return false; }
  void pass_on(int /*signal*/) override {}
  void note_ranks(bool have_come, bool are_at_work) override;
  bool end_ranks(const std::vector<pid_t>& ranks) override;
  [[nodiscard]] std::optional<Nanoseconds> cpu_time_of(Launchers /*launchers*/) const override { return std::nullopt; }
  void end(Launchers /*launchers*/, Nanoseconds /*patience*/) override {}
  void end_all(Nanoseconds /*patience*/) override {}

 private:
  FileDescriptor signals_;
  End end_;
  Nanoseconds last_work_;
  bool is_told_to_end_ = false;
  bool is_over_ = false;
};

}  // namespace oddrank
