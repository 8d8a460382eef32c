// Holds what has come of one log's excerpt until its turns come.
#pragma once

#include <string>

#include "tracer/reader/records.h"

namespace oddrank {

// A turn is short, so that no rank gets far ahead of the ranks that its calls wait for.
inline constexpr std::size_t kCallsInTurn = 16;

// All ranks' excerpts are held at once. Of very many ranks, each turn's records are therefore kept compressed.
class ExcerptQueue {
 public:
  void add(std::string records, bool compresses);
  // The next records. They stay valid until this queue is used again.
  Bytes front();
  // Drops those, except for this many bytes at their end.
  void pop(std::size_t left);
  [[nodiscard]] std::size_t size() const { return plain_.size() - plain_used_ + compressed_bytes_; }

 private:
  void unpack_turn(std::string& to);

  std::string plain_;  // comes before the turns
  std::size_t plain_used_ = 0;
  std::string turns_;  // zstd frames
  std::size_t turns_used_ = 0;
  std::size_t compressed_bytes_ = 0;  // what the unused frames hold
};

}  // namespace oddrank
