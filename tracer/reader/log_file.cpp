#include "tracer/reader/log_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>

#include "tracer/reader/records.h"

namespace oddrank {
namespace {

constexpr std::uint64_t kLargestFrame = 1U << 20;
constexpr std::uint64_t kMostFrames = 1U << 22;

std::size_t read_at(int file, void* into, std::size_t bytes, std::uint64_t offset) {
  return static_cast<std::size_t>(std::max<ssize_t>(pread(file, into, bytes, static_cast<off_t>(offset)), 0));
}

std::string read_part(const LogFile& plain, std::uint64_t bytes, std::uint64_t offset) {
  std::string part(bytes, '\0');
  part.resize(plain.read(part.data(), part.size(), offset));
  return part;
}

bool add_frame(std::vector<LogFile::Boundary>& frames, std::uint64_t packed_bytes, std::uint64_t plain_bytes) {
  if (packed_bytes == 0 || std::max(packed_bytes, plain_bytes) > kLargestFrame || frames.size() > kMostFrames)
    return false;
  frames.push_back({frames.back().packed + packed_bytes, frames.back().plain + plain_bytes});
  return true;
}

// Empty unless the table accounts for the whole file.
std::vector<LogFile::Boundary> read_seek_table(const LogFile& plain) {
  constexpr std::uint64_t kOverhead = 2 * sizeof(std::uint32_t) + seek_table::kFooterBytes;
  const std::uint64_t size = plain.size();
  if (size < kOverhead) return {};
  const std::string footer = read_part(plain, seek_table::kFooterBytes, size - seek_table::kFooterBytes);
  const std::uint64_t count = load<std::uint32_t>(bytes_in(footer));
  const std::uint64_t table_bytes = count * sizeof(seek_table::Entry);
  if (load<std::uint32_t>(bytes_in(footer), sizeof(std::uint32_t) + 1) != seek_table::kFooterMagic ||
      count > kMostFrames || table_bytes + kOverhead > size) {
    return {};
  }
  const std::string table = read_part(plain, table_bytes, size - seek_table::kFooterBytes - table_bytes);
  std::vector<LogFile::Boundary> frames(1);
  for (std::size_t offset = 0; offset < table_bytes; offset += sizeof(seek_table::Entry)) {
    const auto entry = load<seek_table::Entry>(bytes_in(table), offset);
    if (!add_frame(frames, entry.packed_bytes, entry.plain_bytes)) return {};
  }
  if (frames.back().packed + table_bytes + kOverhead != size) return {};
  return frames;
}

// Finds the whole frames of a file that was cut short, and so has no seek table.
std::vector<LogFile::Boundary> walk_frames(const LogFile& plain) {
  std::vector<LogFile::Boundary> frames(1);
  for (std::size_t known = 0; known != frames.size();) {
    known = frames.size();
    const std::string window = read_part(plain, 2 * kLargestFrame, frames.back().packed);
    for (std::string_view rest = window;;) {
      const std::size_t bytes = ZSTD_findFrameCompressedSize(rest.data(), rest.size());
      if (!add_frame(frames, bytes, ZSTD_getFrameContentSize(rest.data(), rest.size()))) break;
      rest.remove_prefix(bytes);
    }
  }
  return frames;
}

}  // namespace

LogFile::Frames LogFile::find_frames(const std::filesystem::path& path) {
  const LogFile plain(path, nullptr);
  if (!plain) throw UnreadableLog(std::strerror(errno));
  if (load<std::uint32_t>(bytes_in(read_part(plain, sizeof(std::uint32_t), 0))) != ZSTD_MAGICNUMBER) return nullptr;
  std::vector<Boundary> frames = read_seek_table(plain);
  if (frames.empty()) frames = walk_frames(plain);
  if (frames.size() == 1) throw UnreadableLog("it is damaged, or was not packed by oddrank. If so, unpack it: zstd -d");
  return std::make_shared<const std::vector<Boundary>>(std::move(frames));
}

// O_NONBLOCK, so that a named pipe in the folder cannot hang the reader.
LogFile::LogFile(const std::filesystem::path& path, Frames frames)
    : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)), frames_(std::move(frames)) {}

std::uint64_t LogFile::size() const {
  if (frames_) return frames_->back().plain;
  struct stat status {};
  return fstat(file_.get(), &status) == 0 ? static_cast<std::uint64_t>(status.st_size) : 0;
}

std::size_t LogFile::read(void* into, std::size_t bytes, std::uint64_t offset) const {
  if (!frames_) return read_at(file_.get(), into, bytes, offset);
  thread_local std::vector<char> whole;
  std::size_t done = 0;
  while (done < bytes && offset + done < size()) {
    const auto end = std::ranges::upper_bound(*frames_, offset + done, {}, &Boundary::plain);
    const std::uint64_t begin = std::prev(end)->plain;
    whole.resize(std::max<std::size_t>(whole.size(), end->plain - begin));
    if (!unpack(static_cast<std::size_t>(end - frames_->begin() - 1), whole.data())) break;
    const std::size_t part = std::min<std::uint64_t>(bytes - done, end->plain - offset - done);
    std::memcpy(static_cast<char*>(into) + done, whole.data() + (offset + done - begin), part);
    done += part;
  }
  return done;
}

bool LogFile::unpack(std::size_t frame, void* into) const {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  thread_local std::vector<char> packed;
  const Boundary& begin = (*frames_)[frame];
  const Boundary& end = (*frames_)[frame + 1];
  packed.resize(std::max<std::size_t>(packed.size(), end.packed - begin.packed));
  const std::size_t length = read_at(file_.get(), packed.data(), end.packed - begin.packed, begin.packed);
  const std::size_t expected = end.plain - begin.plain;
  return ZSTD_decompressDCtx(context.get(), into, expected, packed.data(), length) == expected;
}

}  // namespace oddrank
