// Writes a rank's log through a memory mapping, so that its records survive a kill.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <string>

#include <cerrno>
#include <mutex>

#include "tracer/base/spin_lock.h"
#include "tracer/log/clock.h"
#include "tracer/log/format.h"

namespace oddrank {

// Appends records to a mapped log. After creation it neither allocates nor keeps a descriptor, and it
// makes only async-signal-safe calls.
class LogWriter {
 public:
  static constexpr std::uint64_t kMinLimitBytes = 1U << 20;

  // Returns null, with errno set, if the file exists or cannot be made.
  static std::unique_ptr<LogWriter> create(std::string path, std::uint64_t limit_bytes);

  LogWriter(const LogWriter&) = delete;
  LogWriter& operator=(const LogWriter&) = delete;
  ~LogWriter();

  SpinLock& lock(format::Lane lane) { return state(lane).lock; }
  // Locks the lane. If this thread had left a record there unfinished, nothing after that record can be trusted, so
  // recording stops.
  [[nodiscard]] std::lock_guard<SpinLock> hold(format::Lane lane) {
    if (!lock(lane).lock()) [[unlikely]] {
      stop(EDEADLK);
    }
    return {lock(lane), std::adopt_lock};
  }
  bool is_less_than_half_full(format::Lane lane) { return 2 * state(lane).chunks <= state(lane).max_chunks; }
  format::FileHeader& header() { return *reinterpret_cast<format::FileHeader*>(mapping_); }

  // The caller holds the lane's lock. The tail is whole words, within TailBuilder::kMaxBytes.
  template <class Body>
  [[gnu::always_inline]] void append(format::Lane lane, const Body& body, std::span<const std::byte> tail = {}) {
    static_assert(sizeof(Body) % format::kWordBytes == 0);
    constexpr std::size_t kFixedBytes = sizeof(format::RecordHeader) + sizeof(Body);
    const auto bytes = static_cast<std::uint32_t>(kFixedBytes + tail.size());
    LaneState& target = state(lane);
    if (target.used_bytes + bytes > format::kChunkBytes || stopped_.load(std::memory_order_relaxed)) [[unlikely]] {
      if (!begin_chunk(lane)) return;
    }
    format::RecordHeader record{.kind = Body::kKind,
                                .words = static_cast<std::uint16_t>(bytes / format::kWordBytes),
                                .time = target.clock.now()};
    std::byte* place = reinterpret_cast<std::byte*>(target.chunk) + target.used_bytes;
    // Prefetching pays, because the ring is far larger than any cache.
    __builtin_prefetch(place + kPrefetchBytes, 1);
    format::Checksum checksum = format::begin_checksum(record);
    copy_words(place + sizeof record, &body, sizeof body, checksum);
    copy_words(place + kFixedBytes, tail.data(), tail.size(), checksum);
    record.check = checksum.value();
    std::memcpy(place, &record, sizeof record);
    target.used_bytes += bytes;
    publish(target.chunk->used_bytes, target.used_bytes);
    publish(counts(lane).written, ++target.written);
  }

  // Renames the log's file, and sets errno on failure. No other call may run at the same time.
  bool rename(std::string path);

  // Ends all recording, and leaves the reason in the header.
  void stop(int error);

  // For a handler of SIGBUS, which the log raises once it has been truncated or its file server has lost it. If the
  // address is the log's, this puts plain memory in its place and ends all recording.
  bool survive_fault(const void* address);

  template <class T>
  static void publish(T& field, T value) {
    __atomic_store_n(&field, value, __ATOMIC_RELEASE);
  }

 private:
  static constexpr std::size_t kPrefetchBytes = 512;

  struct alignas(64) LaneState {
    SpinLock lock;
    std::uint32_t used_bytes = format::kChunkBytes;
    format::ChunkHeader* chunk = nullptr;
    std::uint64_t written = 0;
    FastClock clock;
    std::atomic<std::uint32_t> chunks = 0;
    std::uint32_t max_chunks = 0;
    std::uint32_t first_chunk = 0;
    bool is_ring_closed = false;
  };

  LogWriter(std::string path, std::byte* mapping, std::uint32_t max_chunks, ino_t inode);

  [[gnu::always_inline]] static void copy_words(std::byte* to, const void* from, std::size_t bytes,
                                                format::Checksum& checksum) {
#pragma GCC unroll 8
    for (std::size_t offset = 0; offset < bytes; offset += format::kWordBytes) {
      std::uint64_t word = 0;
      std::memcpy(&word, static_cast<const std::byte*>(from) + offset, sizeof word);
      std::memcpy(to + offset, &word, sizeof word);
      checksum.add(word);
    }
  }

  LaneState& state(format::Lane lane) { return lanes_[static_cast<std::size_t>(lane)]; }
  format::LaneCounts& counts(format::Lane lane) { return header().lanes[static_cast<std::size_t>(lane)]; }
  format::ChunkHeader& chunk_at(std::uint32_t index);
  bool begin_chunk(format::Lane lane);
  int claim_chunk(format::Lane lane, std::uint32_t& index);
  [[nodiscard]] int reopen() const;
  int grow_file(format::Lane lane);

  std::array<LaneState, format::kLanesInUse> lanes_;
  std::string path_;
  std::byte* mapping_;
  std::uint32_t max_chunks_;
  ino_t inode_;
  SpinLock growth_lock_;
  std::uint32_t claimed_chunks_ = 0;
  std::uint32_t reserved_chunks_;
  std::atomic<bool> stopped_{false};
};

}  // namespace oddrank
