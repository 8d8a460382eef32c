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

#include <pthread.h>
#include <sys/statvfs.h>
#include "tracer/base/process_info.h"
#include "tracer/log/schema.h"

namespace oddrank {
namespace {

using format::Lane;

// Each ring can wrap within its first two chunks, so a disk that fills later only shortens the history.
constexpr std::uint32_t kMinRingChunks = 2;
constexpr std::uint32_t kInitialChunks = 1 + 3 * kMinRingChunks;
constexpr std::uint32_t kMinLifeChunks = 4;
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

// The last tenth of a disk, up to a gibibyte, is left for the job's own files.
bool is_disk_nearly_full(int file) {
  struct statvfs disk {};
  if (fstatvfs(file, &disk) != 0) return false;
  return disk.f_bavail < disk.f_blocks / 10 && std::uint64_t{disk.f_bavail} * disk.f_frsize < 1U << 30;
}

// Maps the pages with one system call instead of a fault for each. Kernels before 5.14 refuse, harmlessly.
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
  state(Lane::kLife).max_chunks = std::max(max_chunks / 64, kMinLifeChunks);
  const std::uint32_t shared_by_rings = max_chunks - max_chunks / 4 - state(Lane::kLife).max_chunks;
  state(Lane::kActivity).max_chunks = shared_by_rings / 2;
  state(Lane::kCommunication).max_chunks = shared_by_rings - shared_by_rings / 2;
  claim_chunk(Lane::kDefinitions, state(Lane::kDefinitions).first_chunk);
  for (const Lane ring : {Lane::kCommunication, Lane::kLife, Lane::kActivity}) {
    LaneState& lane = state(ring);
    claim_chunk(ring, lane.first_chunk);
    claim_chunk(ring, chunk_at(lane.first_chunk).next_chunk);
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

bool LogWriter::survive_fault(const void* address) {
  const std::uint64_t bytes = offset_of_chunk(max_chunks_);
  if (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(mapping_) >= bytes) return false;
  stopped_.store(true, std::memory_order_relaxed);
  // The error goes into the file too. If the disk has failed and the file is whole, the log would look complete.
  const int file = reopen();
  const std::uint32_t error = EIO;
  if (file >= 0 && lseek(file, 0, SEEK_END) >= format::kHeaderBytes) {
    [[maybe_unused]] const ssize_t written =
        pwrite(file, &error, sizeof error, offsetof(format::FileHeader, stop_errno));
  }
  if (file >= 0) close(file);
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
  return mmap(mapping_, bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0) != MAP_FAILED;
}

// The index is clamped, because indices are kept in the file, which others can write over.
format::ChunkHeader& LogWriter::chunk_at(std::uint32_t index) {
  return *reinterpret_cast<format::ChunkHeader*>(mapping_ + offset_of_chunk(std::min(index, max_chunks_ - 1)));
}

bool LogWriter::begin_chunk(Lane lane) {
  if (stopped_.load(std::memory_order_relaxed)) return false;
  LaneState& target = state(lane);
  const bool is_ring = lane != Lane::kDefinitions;
  const bool is_next_known = target.is_ring_closed || target.chunks < (is_ring ? kMinRingChunks : 1);
  if (!is_next_known) {
    const int saved_errno = errno;
    const int error = target.chunks < target.max_chunks ? claim_chunk(lane, target.chunk->next_chunk) : EOVERFLOW;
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
  while (target.is_ring_closed && target.chunks > kMinRingChunks && chunk_at(target.chunk->next_chunk).is_pinned != 0) {
    target.chunk->next_chunk = chunk_at(target.chunk->next_chunk).next_chunk;
    --target.chunks;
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
  next.is_pinned = 0;
  next.used_bytes = target.used_bytes = sizeof(format::ChunkHeader);
  publish(next.serial, target.chunk != nullptr ? target.chunk->serial + 1 : 1);
  target.chunk = &next;
  header().rings[static_cast<std::size_t>(lane)] = {next.serial,
                                                    target.is_ring_closed ? target.chunks.load() : target.max_chunks};
  if (lane == Lane::kCommunication) {
    loop_.plain_from = target.used_bytes;
    plan_search();
  }
  return true;
}

int LogWriter::claim_chunk(Lane lane, std::uint32_t& index) {
  if (!growth_lock_.lock_or_give_up()) return EBUSY;
  const std::lock_guard guard(growth_lock_, std::adopt_lock);
  if (claimed_chunks_ == reserved_chunks_) {
    // A thread that was cancelled in one of these calls would take the lane's lock with it.
    int could_be_cancelled = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &could_be_cancelled);
    const int error = grow_file(lane);
    pthread_setcancelstate(could_be_cancelled, nullptr);
    if (error != 0) return error;
  }
  index = claimed_chunks_++;
  publish(header().chunk_count, claimed_chunks_);
  return 0;
}

// The file is opened anew each time, because the program may close any descriptor that is kept.
int LogWriter::reopen() const {
  const int file = open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status {};
  if (file < 0 || (fstat(file, &status) == 0 && status.st_ino == inode_)) return file;
  close(file);
  errno = ESTALE;
  return -1;
}

int LogWriter::grow_file(Lane lane) {
  const int file = reopen();
  if (file < 0) return errno;
  // Short of space a ring can wrap, and definitions take no more than they need.
  const bool is_short = is_disk_nearly_full(file);
  const std::uint32_t more = is_short ? 1 : std::min(reserved_chunks_, kMaxGrowthChunks);
  const std::uint32_t goal = std::min(max_chunks_, reserved_chunks_ + more);
  const std::uint64_t begin = offset_of_chunk(reserved_chunks_);
  const int error = is_short && lane != Lane::kDefinitions ? ENOSPC : reserve(file, begin, offset_of_chunk(goal));
  close(file);
  if (error == 0) {
    populate(mapping_ + begin, offset_of_chunk(goal) - begin);
    reserved_chunks_ = goal;
  }
  return error;
}

}  // namespace oddrank
