// A file that is written whole or not at all, and for its owner only, like the logs.
#pragma once

#include <filesystem>
#include <fstream>

#include "tracer/base/file_descriptor.h"

namespace oddrank::cli {

// A pipe or a device is written directly. There may be only one at a time.
class OutputFile {
 public:
  // These throw UsageError.
  explicit OutputFile(std::filesystem::path path);
  void check(bool is_well) const;
  void commit();

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  std::ostream& stream() { return stream_; }

 private:
  [[nodiscard]] std::string path_of_unnamed() const;

  std::filesystem::path path_;
  std::string partial_;     // empty if the path is written directly
  FileDescriptor unnamed_;  // where the file system allows it, so that not even SIGKILL leaves anything
  std::ofstream stream_;
};

}  // namespace oddrank::cli
