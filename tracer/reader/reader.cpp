#include "tracer/reader/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace oddrank {
namespace {

using format::Lane;

constexpr std::uint32_t kMaxChunkBytes = 1U << 20;

}  // namespace

LogReader::LogReader(std::filesystem::path path) : path_(std::move(path)), frames_(LogFile::find_frames(path_)) {
  const LogFile file = open();
  if (!file) throw UnreadableLog(std::strerror(errno));
  read_header(file);
  const Sink take_identity = [&](Event&& first) {
    if (const auto* identity = std::get_if<event::Identity>(&first.body)) identity_ = *identity;
  };
  // A header that claims billions of chunks must not be believed.
  refresh_counts(file);
  read_chunk(file, Lane::kDefinitions, std::min<std::uint64_t>(written(Lane::kDefinitions), 1),
             decoding_for(take_identity));
  if (identity_.world_size == 0) throw UnreadableLog("it does not say which rank wrote it");
  at(Lane::kDefinitions) = {};
}

LogReader::LogReader(std::filesystem::path name, const format::FileHeader& header, event::Identity identity)
    : path_(std::move(name)), header_(header), identity_(std::move(identity)) {
  header_.host.back() = '\0';
}

void LogReader::read_header(const LogFile& file) {
  const std::size_t length = file.read(&header_, sizeof header_, 0);
  if (length < offsetof(format::FileHeader, header_bytes) || header_.magic != format::kMagic) {
    throw UnreadableLog(length == 0 ? "it is empty" : "it does not begin like an oddrank log");
  }
  if (header_.version > format::kVersion) {
    throw NewerLogFormat(fmt::format("{} is in log format {}, and this oddrank reads up to format {}. Upgrade oddrank",
                                     path_.string(), header_.version, format::kVersion));
  }
  constexpr std::uint32_t kMinChunkBytes = 4096;
  if (length < sizeof header_ || header_.check != format::header_check(header_) ||
      header_.chunk_bytes < kMinChunkBytes || header_.chunk_bytes > kMaxChunkBytes) {
    throw UnreadableLog("its header is damaged");
  }
  header_.host.back() = '\0';
}

bool LogReader::refresh_counts(const LogFile& file) {
  constexpr std::size_t kBegin = offsetof(format::FileHeader, chunk_count);
  format::FileHeader fresh = header_;
  if (!file ||
      file.read(reinterpret_cast<char*>(&fresh) + kBegin, sizeof fresh - kBegin, kBegin) != sizeof fresh - kBegin) {
    report_damage(file ? "the file is cut short" : std::strerror(errno));
    return false;
  }
  header_ = fresh;
  if (const std::uint64_t size = file.size(); size < offset_of(header_.chunk_count)) {
    report_damage("the file is cut short");
    header_.chunk_count = static_cast<std::uint32_t>(size / header_.chunk_bytes + 1);
  }
  return true;
}

void LogReader::freeze() { freeze(open()); }

// Each lane's count is taken before the counts of the lanes that its records depend on.
bool LogReader::freeze(const LogFile& file) {
  if (!refresh_counts(file)) return false;
  if (frames_) return true;
  const auto first = header_.lanes;
  refresh_counts(file);
  const auto second = header_.lanes;
  refresh_counts(file);
  for (const Lane lane : {Lane::kLife, Lane::kCommunication, Lane::kActivity}) {
    const auto slot = static_cast<std::size_t>(lane);
    header_.lanes[slot].written = (lane == Lane::kLife ? first : second)[slot].written;
  }
  return true;
}

bool LogReader::read_some(const Sink& sink) { return read_stretches(decoding_for(sink)); }

bool LogReader::read_stretches(const StretchSink& sink) {
  const LogFile file = open();
  if (!freeze(file)) return false;
  while (read_stretch(file, Lane::kDefinitions, sink)) {
  }
  const bool has_more = read_stretch(file, Lane::kCommunication, sink);
  if (read_stretch(file, Lane::kActivity, sink) || has_more) return true;
  while (read_stretch(file, Lane::kLife, sink)) {
  }
  return false;
}

bool LogReader::read_some(Lane lane, const Sink& sink) {
  const LogFile file = open();
  return refresh_counts(file) && read_stretch(file, lane, decoding_for(sink));
}

bool LogReader::read_stretch(const LogFile& file, Lane lane, const StretchSink& sink) {
  return read_chunk(file, lane, written(lane), sink);
}

void LogReader::seek(Lane lane, const Position& position) {
  const Position before = std::exchange(at(lane), position);
  if (lane == Lane::kCommunication && (before.serial != position.serial || before.offset != position.offset))
    loop_.reset();
}

// The steps below take an empty sink to mean that nothing is to be delivered.
void LogReader::skip_to(const LogFile& file, Lane lane, std::uint64_t record) {
  while (at(lane).next_record < record) {
    pass_whole_chunks(file, lane, record);
    if (at(lane).next_record < record) read_step(file, lane, record, nullptr);
  }
}

void LogReader::pass_whole_chunks(const LogFile& file, Lane lane, std::uint64_t record) {
  Position& place = at(lane);
  if (lane == Lane::kCommunication && current_loop() && record <= loop_->end()) return;
  for (auto chunk = place.serial != 0 ? read_chunk_header(file, place.chunk) : std::nullopt; chunk;) {
    const std::uint32_t index = chunk->next_chunk;
    chunk = read_chunk_header(file, index);
    if (!chunk || chunk->lane != lane || chunk->serial != place.serial + 1 || chunk->first_record > record ||
        chunk->first_record < place.next_record)
      return;
    place = {chunk->first_record, chunk->serial, index, sizeof(format::ChunkHeader)};
  }
}

std::shared_ptr<const Loop> LogReader::current_loop() const {
  const std::uint64_t next = position(Lane::kCommunication).next_record;
  return loop_ && next >= loop_->begin() && next < loop_->end() ? loop_ : nullptr;
}

void LogReader::refresh(const format::FileHeader& header) {
  header_ = header;
  header_.host.back() = '\0';
}

LogReader::StretchSink LogReader::decoding_for(const Sink& sink) {
  return [this, &sink](const Stretch& stretch) {
    if (std::optional<Event> gap = gap_in(stretch)) sink(std::move(*gap));
    for (const Record& record : Records(stretch.records)) {
      if (std::optional<Event> event = decode(stretch.lane, record)) sink(std::move(*event));
    }
  };
}

std::optional<Event> LogReader::gap_in(const Stretch& stretch) {
  if (stretch.lost != 0 && stretch.lane == Lane::kCommunication) return Event{0, event::Gap{stretch.lost}};
  if (stretch.lost != 0 && stretch.lane == Lane::kActivity) return Event{0, event::ActivityGap{stretch.lost}};
  if (stretch.lost != 0 && stretch.lane == Lane::kLife) return Event{0, event::LifeGap{stretch.lost}};
  return std::nullopt;
}

namespace {

// Keys change too, since another world's groups and meshes may look the same.
void shift_ranks(Event& event, int first) {
  const auto salt = static_cast<std::uint64_t>(first);
  if (auto* group = std::get_if<event::Group>(&event.body)) {
    group->key = mix(group->key, salt);
    for (format::RankRun& run : group->members) run.first += first;
  } else if (auto* layout = std::get_if<event::Layout>(&event.body)) {
    layout->ranks_key = mix(layout->ranks_key, salt);
  } else if (auto* replicas = std::get_if<event::Replicas>(&event.body)) {
    replicas->key = mix(replicas->key, salt);
  } else if (auto* membership = std::get_if<event::Membership>(&event.body)) {
    membership->flags &= static_cast<std::uint16_t>(~membership_flags::kDefinesWorld);
  }
}

}  // namespace

void LogReader::renumber(int first, int size) {
  identity_.rank += static_cast<std::uint32_t>(first - std::exchange(first_rank_, first));
  identity_.world_size = static_cast<std::uint32_t>(size);
}

std::optional<Event> LogReader::decode(Lane lane, const Record& record) {
  try {
    std::optional<Event> event = decoder_.decode(record);
    if (event && first_rank_ != 0) shift_ranks(*event, first_rank_);
    if (!event || clock_offset_ == 0) return event;
    event->time = shifted(event->time, clock_offset_);
    if (auto* execution = std::get_if<event::Execution>(&event->body))
      execution->start = shifted(execution->start, clock_offset_);
    if (auto* use = std::get_if<event::MemoryUse>(&event->body))
      use->peak_time = shifted(use->peak_time, clock_offset_);
    return event;
  } catch (const MalformedRecord& error) {
    report_damage(error.what());
    return gap_in({lane, {}, 1});
  }
}

bool LogReader::read_chunk(const LogFile& file, Lane lane, std::uint64_t goal, const StretchSink& sink) {
  const std::uint64_t before = at(lane).next_record;
  if (lane == Lane::kCommunication && before < goal && goal - before > most_records_) {
    skip_to(file, lane, goal - most_records_);
    sink({lane, {}, at(lane).next_record - before});
  }
  while (at(lane).next_record == before && before < goal) read_step(file, lane, goal, sink);
  return at(lane).next_record < goal;
}

std::uint64_t LogReader::written(Lane lane) const { return header_.lanes[static_cast<std::size_t>(lane)].written; }

std::uint64_t LogReader::offset_of(std::uint32_t chunk) const {
  return header_.header_bytes + std::uint64_t{chunk} * header_.chunk_bytes;
}

std::optional<format::ChunkHeader> LogReader::read_chunk_header(const LogFile& file, std::uint32_t chunk) const {
  format::ChunkHeader header{};
  if (file.read(&header, sizeof header, offset_of(chunk)) != sizeof header) return std::nullopt;
  return header;
}

// Reads what is left of the current chunk, or moves to the next.
void LogReader::read_step(const LogFile& file, Lane lane, std::uint64_t goal, const StretchSink& sink) {
  Position& place = at(lane);
  if (lane == Lane::kCommunication && current_loop()) return deliver_from_loop(goal, sink);
  const auto chunk = place.serial != 0 ? read_chunk_header(file, place.chunk) : std::nullopt;
  const std::uint32_t used = chunk ? std::min(chunk->used_bytes, header_.chunk_bytes) : 0;
  if (!chunk || chunk->serial != place.serial || used <= place.offset) {
    enter_next_chunk(file, lane, chunk ? chunk->next_chunk : 0, goal, sink);
    return;
  }
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(used - place.offset);
  const Bytes bytes(buffer.get(), file.read(buffer.get(), used - place.offset, offset_of(place.chunk) + place.offset));
  const auto after = frames_ ? chunk : read_chunk_header(file, place.chunk);
  if (bytes.empty() || !after || after->serial != place.serial) {
    place.offset = header_.chunk_bytes;
    return;
  }
  const bool is_loop = lane == Lane::kCommunication && load<format::RecordHeader>(bytes).kind == format::Kind::kLoop;
  is_loop ? enter_loop(bytes, goal, sink) : deliver(bytes, lane, goal, sink);
}

// The position's offset stays at the Loop record until the loop has ended, and all of its records have been read.
void LogReader::enter_loop(Bytes bytes, std::uint64_t goal, const StretchSink& sink) {
  Position& place = at(Lane::kCommunication);
  std::optional<Loop> loop = Loop::parse(bytes);
  loop_.reset();
  if (!loop || place.next_record < loop->begin() || place.next_record > loop->end() ||
      (place.next_record == loop->end() && loop->bytes() == 0)) {
    report_damage("the records of a loop are damaged");
    place.offset = header_.chunk_bytes;
  } else if (place.next_record == loop->end()) {
    place.offset += static_cast<std::uint32_t>(loop->bytes());
  } else {
    loop_ = std::make_shared<const Loop>(std::move(*loop));
    deliver_from_loop(goal, sink);
  }
}

void LogReader::deliver_from_loop(std::uint64_t goal, const StretchSink& sink) {
  constexpr std::uint64_t kMostInStretch = 512;
  Position& place = at(Lane::kCommunication);
  const std::uint64_t from = place.next_record;
  place.next_record = std::min({goal, loop_->end(), sink ? from + kMostInStretch : goal});
  const std::string records = sink ? loop_->expand(from, place.next_record) : "";
  if (place.next_record == loop_->end())
    place.offset += static_cast<std::uint32_t>(std::exchange(loop_, nullptr)->bytes());
  if (sink) sink({Lane::kCommunication, bytes_in(records)});
}

void LogReader::deliver(Bytes bytes, Lane lane, std::uint64_t goal, const StretchSink& sink) {
  Position& place = at(lane);
  std::size_t intact = 0;
  std::uint64_t next_record = place.next_record;
  const char* complaint = "a record has an impossible size";
  bool is_at_loop = false;
  for (const Record& record : Records(bytes)) {
    is_at_loop = lane == Lane::kCommunication && record.kind() == format::Kind::kLoop;
    if (next_record == goal || is_at_loop) break;
    if (!record.is_intact()) {
      complaint = "a record fails its checksum";
      break;
    }
    intact += record.bytes.size();
    ++next_record;
  }
  place.next_record = next_record;
  place.offset += static_cast<std::uint32_t>(intact);
  if (intact != bytes.size() && next_record != goal && !is_at_loop) {
    report_damage(complaint);
    place.offset = header_.chunk_bytes;
  }
  if (intact != 0 && sink) sink({lane, bytes.first(intact)});
}

void LogReader::enter_next_chunk(const LogFile& file, Lane lane, std::uint32_t hint, std::uint64_t goal,
                                 const StretchSink& sink) {
  Position& place = at(lane);
  std::optional<format::ChunkHeader> best;
  std::uint32_t best_index = 0;
  const auto is_direct_successor = [&](std::uint32_t index) {
    const auto chunk = read_chunk_header(file, index);
    if (chunk && chunk->lane == lane && chunk->serial > place.serial && (!best || chunk->serial < best->serial)) {
      best = chunk;
      best_index = index;
    }
    return best && best->serial == place.serial + 1;
  };
  for (std::uint32_t index = 0; !is_direct_successor(hint) && index < header_.chunk_count; ++index) hint = index;
  // The counts in `header_` may be frozen, and the ring has gone on since, also into chunks that were not there yet.
  const auto skip_up_to = [&](std::uint64_t record) {
    format::FileHeader fresh{};
    file.read(&fresh, sizeof fresh, 0);
    if (std::min(record, goal) > fresh.lanes[static_cast<std::size_t>(lane)].overwritten)
      report_damage("records are missing");
    lose_up_to(lane, record, sink);
  };
  if (!best) return skip_up_to(goal);
  place.serial = best->serial;
  place.chunk = best_index;
  place.offset = sizeof(format::ChunkHeader);
  if (best->first_record < place.next_record) {
    report_damage("records are out of order");
    place.offset = header_.chunk_bytes;
  } else if (best->first_record > place.next_record) {
    skip_up_to(best->first_record);
  }
}

void LogReader::lose_up_to(Lane lane, std::uint64_t record, const StretchSink& sink) {
  const std::uint64_t lost = record - std::exchange(at(lane).next_record, record);
  if (sink) sink({lane, {}, lost});
}

void LogReader::report_damage(const std::string& complaint) {
  if (damage_.empty()) damage_ = complaint;
}

}  // namespace oddrank
