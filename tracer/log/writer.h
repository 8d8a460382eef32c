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
#include "tracer/log/loop_predictor.h"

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
  [[nodiscard, gnu::always_inline]] std::lock_guard<SpinLock> hold(format::Lane lane) {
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
    if (stopped_.load(std::memory_order_relaxed)) [[unlikely]] {
      return;
    }
    LaneState& target = state(lane);
    const bool may_loop = lane == format::Lane::kCommunication;
    if (may_loop && predictor_.has_loop()) {
      const std::size_t bytes = sizeof(format::RecordHeader) + sizeof body + tail.size();
      if (predictor_.expects(format::shape_of(Body::kKind, bytes / format::kWordBytes), body, tail))
        return repeat(target);
      leave_loop();
    }
    if (!spell_out(lane, body, tail)) return;
    publish(counts(lane).written, ++target.written);
    if (may_loop && target.used_bytes >= loop_.search_at) [[unlikely]] {
      search_loop();
    }
  }

  // See LoopPredictor::calls_in_turn.
  [[nodiscard]] std::size_t calls_in_turn() const { return predictor_.calls_in_turn(); }
  // The next three are for the communication lane, whose lock the caller holds. The mark grows by one with each record,
  // and by more with an interruption.
  [[nodiscard]] std::uint64_t mark() { return state(format::Lane::kCommunication).written + interruptions_; }
  void interrupt() { interruptions_ += kInterruption; }
  // Appends the loop's next record unseen, unless the mark has moved on. The caller vouches that this is its record.
  [[gnu::always_inline]] bool append_as_predicted(std::uint64_t expected_mark) {
    if (mark() != expected_mark || !predictor_.has_loop() || stopped_.load(std::memory_order_relaxed)) [[unlikely]] {
      return false;
    }
    predictor_.skip();
    repeat(state(format::Lane::kCommunication));
    return true;
  }

  // Keeps the ring from overwriting the lane's latest record. The caller holds the lane's lock.
  void pin(format::Lane lane) {
    if (state(lane).chunk != nullptr) state(lane).chunk->is_pinned = 1;
  }
  // Changes whenever the lane goes on to another chunk. The caller holds the lane's lock.
  std::uint64_t chunk_serial(format::Lane lane) { return state(lane).chunk != nullptr ? state(lane).chunk->serial : 0; }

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
  static constexpr std::uint64_t kInterruption = 3;  // more than a call's two records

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

  // The communication lane's loop, and the search for the next one.
  struct LoopState {
    format::Pace::Packed* last_pace = nullptr;
    Nanoseconds last_time = 0;  // as a reader will work it out
    Nanoseconds run_began = 0;
    std::uint32_t in_run = 0;  // the records of the last pace; the most, if it cannot be raised
    std::uint32_t search_at = format::kChunkBytes;
    std::uint32_t lead_in = format::kChunkBytes;  // how many bytes of records to wait for before a search
    std::uint32_t plain_from = 0;                 // where the records that are spelt out begin
    std::uint32_t paces_from = 0;
    std::uint64_t first_record = 0;
    std::uint32_t failed_searches = 0;  // in a row
  };
  // Records this close to each other share a pace.
  static constexpr Nanoseconds kQuick = 16'000;

  LogWriter(std::string path, std::byte* mapping, std::uint32_t max_chunks, ino_t inode);

  template <class Body>
  [[gnu::always_inline]] bool spell_out(format::Lane lane, const Body& body, std::span<const std::byte> tail) {
    constexpr std::size_t kFixedBytes = sizeof(format::RecordHeader) + sizeof(Body);
    const auto bytes = static_cast<std::uint32_t>(kFixedBytes + tail.size());
    LaneState& target = state(lane);
    if (target.used_bytes + bytes > format::kChunkBytes) [[unlikely]] {
      if (!begin_chunk(lane)) return false;
    }
    format::RecordHeader record{.kind = Body::kKind,
                                .words = static_cast<std::uint16_t>(bytes / format::kWordBytes),
                                .time = target.clock.now()};
    if constexpr (Body::kKind == format::Kind::kLoop) loop_.last_time = record.time;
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
    return true;
  }

  [[gnu::always_inline]] void repeat(LaneState& target) {
    const Nanoseconds now = target.clock.now();
    if (now - loop_.last_time > kQuick || now - loop_.run_began > format::Pace::kLongestRun ||
        loop_.in_run == format::Pace::kMostInRun) {
      return add_pace(now);
    }
    loop_.last_time = now;
    publish(*loop_.last_pace, format::Pace::of_run(++loop_.in_run, now - loop_.run_began));
    publish(counts(format::Lane::kCommunication).written, ++target.written);
  }

  // These are in writer_loops.cpp.
  void plan_search();
  void search_loop();
  void begin_loop();
  void add_pace(Nanoseconds now);
  void end_paces();
  void leave_loop();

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
  std::uint64_t interruptions_ = 0;
  LoopState loop_;
  LoopPredictor predictor_;
};

}  // namespace oddrank
