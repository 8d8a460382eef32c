// Reads the bytes of a log, whether its file is plain or packed with zstd.
#pragma once

#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tracer/base/file_descriptor.h"

namespace oddrank {

// The file cannot be used as a log at all.
struct UnreadableLog : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline constexpr std::string_view kPackedSuffix = ".zst";

// A packed log is in zstd's seekable format: independent frames, and a table of their sizes at the end.
namespace seek_table {
inline constexpr std::uint32_t kFrameMagic = 0x184D2A5E;
inline constexpr std::uint32_t kFooterMagic = 0x8F92EAB1;
inline constexpr std::size_t kFooterBytes = 9;
struct Entry {
  std::uint32_t packed_bytes;
  std::uint32_t plain_bytes;
};
}  // namespace seek_table

class LogFile {
 public:
  // Where each frame begins, and where the last one ends. Null for a plain file.
  struct Boundary {
    std::uint64_t packed;
    std::uint64_t plain;
  };
  using Frames = std::shared_ptr<const std::vector<Boundary>>;

  // Throws UnreadableLog.
  static Frames find_frames(const std::filesystem::path& path);

  // Opens the file. If the object then tests false, errno says why.
  LogFile(const std::filesystem::path& path, Frames frames);

  explicit operator bool() const { return static_cast<bool>(file_); }
  [[nodiscard]] std::uint64_t size() const;
  // Returns how many bytes it could read.
  std::size_t read(void* into, std::size_t bytes, std::uint64_t offset) const;

 private:
  bool unpack(std::size_t frame, void* into) const;

  FileDescriptor file_;
  Frames frames_;
};

}  // namespace oddrank
