#include "tracer/log/writer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <mutex>

#include "tracer/log/process_info.h"
#include "tracer/log/schema.h"

namespace oddrank {
namespace {

using format::Lane;

// Each ring can wrap within its first two chunks, so a disk that fills later only shortens the history.
constexpr std::uint32_t kMinRingChunks = 2;
constexpr std::uint32_t kInitialChunks = 1 + 3 * kMinRingChunks;
constexpr std::uint32_t kLifeChunks = 4;
constexpr std::uint32_t kMaxGrowthChunks = 16;

std::uint64_t offset_of_chunk(std::uint32_t index) {
  return format::kHeaderBytes + std::uint64_t{index} * format::kChunkBytes;
}

// Writing zeros makes a full disk an error here, where a sparse mapping would raise SIGBUS later.
int reserve(int file, std::uint64_t begin, std::uint64_t end) {
  rlimit limit{};
  // Going past this limit kills the process.
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY && end > limit.rlim_cur) {
    return EFBIG;
  }
  static std::array<std::byte, std::size_t{kMaxGrowthChunks} * format::kChunkBytes> zeros;
  while (begin < end) {
    const ssize_t written =
        pwrite(file, zeros.data(), std::min<std::uint64_t>(zeros.size(), end - begin), static_cast<off_t>(begin));
    if (written < 0 && errno != EINTR) return errno;
    begin += static_cast<std::uint64_t>(std::max<ssize_t>(written, 0));
  }
  return 0;
}

// One system call where there would be a fault per page. Kernels before 5.14 refuse, harmlessly.
void populate(std::byte* begin, std::size_t bytes) {
  constexpr int kPopulateWrite = 23;
  madvise(begin, bytes, kPopulateWrite);
}

void write_header(std::byte* mapping) {
  const auto process = read_process_info(getpid());
  format::FileHeader header{.magic = format::kMagic,
                            .version = format::kVersion,
                            .header_bytes = format::kHeaderBytes,
                            .chunk_bytes = format::kChunkBytes,
                            .pid = static_cast<std::uint32_t>(getpid()),
                            .process_start = process ? process->start : 0,
                            .pid_namespace = own_pid_namespace(),
                            .created = read_clock(),
                            .created_unix = read_clock(CLOCK_REALTIME),
                            .host = own_host_name()};
  header.check = format::header_check(header);
  std::memcpy(mapping, &header, sizeof header);
  format::schema_text().copy(reinterpret_cast<char*>(mapping + sizeof header),
                             format::kHeaderBytes - sizeof header - 1);
}

}  // namespace

std::unique_ptr<LogWriter> LogWriter::create(std::string path, std::uint64_t limit_bytes) {
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return nullptr;
  const auto max_chunks =
      static_cast<std::uint32_t>((std::max(limit_bytes, kMinLimitBytes) - format::kHeaderBytes) / format::kChunkBytes);
  struct stat status {};
  int error = fstat(file, &status) == 0 ? reserve(file, 0, offset_of_chunk(kInitialChunks)) : errno;
  void* mapping = MAP_FAILED;
  if (error == 0) {
    mapping = mmap(nullptr, offset_of_chunk(max_chunks), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapping == MAP_FAILED) error = errno;
  }
  close(file);
  if (error != 0) {
    unlink(path.c_str());
    errno = error;
    return nullptr;
  }
  write_header(static_cast<std::byte*>(mapping));
  return std::unique_ptr<LogWriter>(
      new LogWriter(std::move(path), static_cast<std::byte*>(mapping), max_chunks, status.st_ino));
}

LogWriter::LogWriter(std::string path, std::byte* mapping, std::uint32_t max_chunks, ino_t inode)
    : path_(std::move(path)),
      mapping_(mapping),
      max_chunks_(max_chunks),
      inode_(inode),
      reserved_chunks_(kInitialChunks) {
  state(Lane::kDefinitions).max_chunks = max_chunks / 4;
  state(Lane::kLife).max_chunks = kLifeChunks;
  const std::uint32_t shared_by_rings = max_chunks - max_chunks / 4 - kLifeChunks;
  state(Lane::kActivity).max_chunks = shared_by_rings / 2;
  state(Lane::kCommunication).max_chunks = shared_by_rings - shared_by_rings / 2;
  claim_chunk(state(Lane::kDefinitions).first_chunk);
  for (const Lane ring : {Lane::kCommunication, Lane::kLife, Lane::kActivity}) {
    LaneState& lane = state(ring);
    claim_chunk(lane.first_chunk);
    claim_chunk(chunk_at(lane.first_chunk).next_chunk);
  }
}

LogWriter::~LogWriter() { munmap(mapping_, offset_of_chunk(max_chunks_)); }

bool LogWriter::rename(std::string path) {
  if (std::rename(path_.c_str(), path.c_str()) != 0) return false;
  path_ = std::move(path);
  return true;
}

void LogWriter::stop(int error) {
  stopped_.store(true, std::memory_order_relaxed);
  publish(header().stop_errno, static_cast<std::uint32_t>(error));
}

format::ChunkHeader& LogWriter::chunk_at(std::uint32_t index) {
  return *reinterpret_cast<format::ChunkHeader*>(mapping_ + offset_of_chunk(index));
}

bool LogWriter::begin_chunk(Lane lane) {
  if (stopped_.load(std::memory_order_relaxed)) return false;
  LaneState& target = state(lane);
  const bool is_ring = lane != Lane::kDefinitions;
  const bool is_next_known = target.is_ring_closed || target.chunks < (is_ring ? kMinRingChunks : 1);
  if (!is_next_known) {
    const int saved_errno = errno;
    const int error = target.chunks < target.max_chunks ? claim_chunk(target.chunk->next_chunk) : EOVERFLOW;
    errno = saved_errno;
    if (error != 0 && !is_ring) {
      stop(error);
      return false;
    }
    if (error != 0) {
      target.chunk->next_chunk = target.first_chunk;
      target.is_ring_closed = true;
    }
  }
  format::ChunkHeader& next = chunk_at(target.chunk != nullptr ? target.chunk->next_chunk : target.first_chunk);
  if (target.is_ring_closed) {
    publish(counts(lane).overwritten, chunk_at(next.next_chunk).first_record);
  } else {
    ++target.chunks;
  }
  // A reader that finds the same serial before and after copying knows that its copy is whole.
  publish(next.serial, std::uint64_t{0});
  std::atomic_thread_fence(std::memory_order_seq_cst);
  next.first_record = target.written;
  next.lane = lane;
  next.used_bytes = target.used_bytes = sizeof(format::ChunkHeader);
  publish(next.serial, target.chunk != nullptr ? target.chunk->serial + 1 : 1);
  target.chunk = &next;
  return true;
}

int LogWriter::claim_chunk(std::uint32_t& index) {
  if (!growth_lock_.lock_or_give_up()) return EBUSY;
  const std::lock_guard guard(growth_lock_, std::adopt_lock);
  const std::uint32_t count = header().chunk_count;
  if (count == reserved_chunks_) {
    if (const int error = grow_file(); error != 0) return error;
  }
  index = count;
  publish(header().chunk_count, count + 1);
  return 0;
}

// The file is opened anew each time, because the program may close any descriptor that is kept.
int LogWriter::grow_file() {
  const int file = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return errno;
  const std::uint32_t goal = std::min(max_chunks_, reserved_chunks_ + std::min(reserved_chunks_, kMaxGrowthChunks));
  const std::uint64_t begin = offset_of_chunk(reserved_chunks_);
  struct stat status {};
  const bool is_same_file = fstat(file, &status) == 0 && status.st_ino == inode_;
  const int error = is_same_file ? reserve(file, begin, offset_of_chunk(goal)) : ESTALE;
  close(file);
  if (error == 0) {
    populate(mapping_ + begin, offset_of_chunk(goal) - begin);
    reserved_chunks_ = goal;
  }
  return error;
}

}  // namespace oddrank
