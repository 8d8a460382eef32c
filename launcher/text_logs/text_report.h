// Reports on the output of a job that ran without oddrank.
#pragma once

#include "launcher/text_logs/nccl_lines.h"
#include "launcher/text_logs/stack_texts.h"
#include "launcher/text_logs/watchdog.h"

namespace oddrank::text {

class JobOutput {
 public:
  // `rank` is that of the file which the line is from, if each rank has its own.
  void add_line(std::string_view line, std::optional<Rank> rank = std::nullopt);
  // Nothing if the text has nothing of use.
  [[nodiscard]] std::optional<Report> report(int expected_ranks, const std::vector<std::string>& libraries) const;

 private:
  [[nodiscard]] std::optional<Finding> find_failure() const;
  [[nodiscard]] std::optional<Finding> find_lost_waits(int world_size) const;

  WatchdogMessages watchdog_;
  NcclLines nccl_;
  StackTexts stacks_;
  int tagged_ranks_ = 0;
};

// "-" is standard input. Throws UsageError.
Report analyze_files(const std::vector<std::string>& paths, int expected_ranks,
                     const std::vector<std::string>& libraries);

}  // namespace oddrank::text
