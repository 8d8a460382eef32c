// The part of LogWriter that writes the records of a loop as their times alone.
#include <algorithm>

#include "tracer/log/writer.h"

namespace oddrank {
namespace {

using format::Pace;

constexpr format::Lane kLooping = format::Lane::kCommunication;
// The search comes just before a chunk is full, since it sees only that chunk.
constexpr std::uint32_t kLastSearch = format::kChunkBytes - 1024;
constexpr std::uint32_t kRoomForPace = sizeof(Pace::Packed) + Pace::kEndBytes;

}  // namespace

void LogWriter::plan_search() {
  const std::uint32_t at = std::min(loop_.plain_from + loop_.lead_in, kLastSearch);
  const bool sees_enough = at >= loop_.plain_from + std::min(loop_.lead_in, format::kChunkBytes / 2);
  // A search costs a fifth of what writing the chunk did, so records that make no loop are searched more rarely.
  constexpr std::uint32_t kEagerSearches = 8;
  const bool is_due = loop_.failed_searches < kEagerSearches || state(kLooping).chunk->serial % kEagerSearches == 0;
  loop_.search_at = is_due && sees_enough && at > state(kLooping).used_bytes ? at : format::kChunkBytes + 1;
}

void LogWriter::search_loop() {
  const LaneState& target = state(kLooping);
  const auto* chunk = reinterpret_cast<const std::byte*>(target.chunk);
  if (predictor_.learn({chunk + loop_.plain_from, chunk + target.used_bytes})) {
    loop_.first_record = target.written;
    loop_.failed_searches = 0;
    return begin_loop();
  }
  ++loop_.failed_searches;
  loop_.lead_in = std::min(4 * loop_.lead_in, format::kChunkBytes);
  plan_search();
}

// Each chunk has a Loop record of its own, so that it can be read without those before it.
void LogWriter::begin_loop() {
  LaneState& target = state(kLooping);
  const std::span<const std::byte> turn = predictor_.describe();
  const format::Loop loop{target.written, static_cast<std::uint32_t>(predictor_.words())};
  const std::size_t bytes = sizeof(format::RecordHeader) + sizeof loop + turn.size() + kRoomForPace;
  if (target.used_bytes + bytes > format::kChunkBytes && !begin_chunk(kLooping)) return predictor_.forget();
  spell_out(kLooping, loop, turn);
  loop_.paces_from = target.used_bytes;
  loop_.in_run = Pace::kMostInRun;
}

void LogWriter::add_pace(Nanoseconds now) {
  LaneState& target = state(kLooping);
  const Nanoseconds time = now - std::min(now, loop_.last_time);
  const Pace::Packed pace = time <= kQuick ? Pace::of_run(1, time) : Pace::of_one(time);
  loop_.in_run = time <= kQuick ? 1 : Pace::kMostInRun;
  loop_.run_began = loop_.last_time;
  loop_.last_time += Pace::unpack(pace).time;
  loop_.last_pace = reinterpret_cast<Pace::Packed*>(reinterpret_cast<std::byte*>(target.chunk) + target.used_bytes);
  *loop_.last_pace = pace;
  target.used_bytes += sizeof pace;
  publish(target.chunk->used_bytes, target.used_bytes);
  publish(counts(kLooping).written, ++target.written);
  if (target.used_bytes + kRoomForPace <= format::kChunkBytes) return;
  end_paces();
  begin_loop();
}

void LogWriter::end_paces() {
  LaneState& target = state(kLooping);
  auto* packed = reinterpret_cast<Pace::Packed*>(target.chunk);
  format::Checksum checksum;
  std::size_t index = loop_.paces_from / sizeof *packed;
  for (; index < target.used_bytes / sizeof *packed; ++index) checksum.add(packed[index]);
  packed[index] = 0;
  packed[index + 1] = checksum.value();
  target.used_bytes += Pace::kEndBytes;
  publish(target.chunk->used_bytes, target.used_bytes);
}

// A loop that has run for long is likely to go on after the interruption. A short one may be part of a longer one,
// which only a whole chunk shows.
void LogWriter::leave_loop() {
  constexpr std::uint64_t kLongLoop = 1024;
  constexpr std::uint32_t kLeastLeadIn = 2048;
  constexpr std::uint32_t kTurnsInLeadIn = 8;
  const LaneState& target = state(kLooping);
  end_paces();
  const auto turns = static_cast<std::uint32_t>(kTurnsInLeadIn * predictor_.words() * format::kWordBytes);
  loop_.lead_in = target.written - loop_.first_record >= kLongLoop
                      ? std::clamp(turns, kLeastLeadIn, format::kChunkBytes)
                      : format::kChunkBytes;
  loop_.plain_from = target.used_bytes;
  predictor_.forget();
  plan_search();
}

}  // namespace oddrank
