// Runs the operator's program for each finding, beside the job and without holding up its supervision.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tracer/base/file_descriptor.h"

namespace oddrank {

class FindingCommand {
 public:
  // Splits the command into words, and expands nothing. Throws UsageError if it names no program that can be run.
  explicit FindingCommand(const std::string& command);

  void start(const std::string& input, const std::map<std::string, std::string>& variables);
  // Each program is ended at its time limit, so this does not wait for long.
  void await_all();

 private:
  std::vector<std::string> words_;
  std::vector<FileDescriptor> running_;  // each reads as ended when its program has
};

}  // namespace oddrank
