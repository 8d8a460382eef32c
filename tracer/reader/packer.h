// Packs a log in zstd's seekable format.
#pragma once

#include <string>
#include <vector>

#include "tracer/reader/log_file.h"
#include "tracer/reader/reader.h"

namespace oddrank {

// Compresses a log a part at a time. `zstd -d` gives it back, less the room that was never used.
class LogPacker {
 public:
  explicit LogPacker(const LogReader& log);

  // Returns the next part of the packed file, which is about `bytes` long.
  std::string next(std::size_t bytes);
  [[nodiscard]] bool is_done() const { return is_done_; }

 private:
  void add_frame(std::string_view plain, std::string& packed);
  bool add_chunk(const LogFile& file, std::string& packed);
  void add_seek_table(std::string& packed) const;

  LogReader log_;
  std::uint32_t next_chunk_ = 0;
  std::vector<seek_table::Entry> table_;
  bool is_done_ = false;
};

}  // namespace oddrank
