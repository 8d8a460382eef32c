#include "tracer/log/reader.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>

#include "tracer/log/file_descriptor.h"

namespace oddrank {
namespace {

using format::Lane;

constexpr std::uint32_t kMaxChunkBytes = 16U << 20;

// O_NONBLOCK, so that a named pipe in the folder cannot hang the reader.
FileDescriptor open_log(const std::filesystem::path& path) {
  return FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

std::size_t read_at(int file, void* into, std::size_t bytes, std::uint64_t offset) {
  return static_cast<std::size_t>(std::max<ssize_t>(pread(file, into, bytes, static_cast<off_t>(offset)), 0));
}

}  // namespace

LogReader::LogReader(std::filesystem::path path) : path_(std::move(path)) {
  const FileDescriptor file = open_log(path_);
  if (!file) throw UnreadableLog(std::strerror(errno));
  read_header(file.get());
  read_lane(file.get(), Lane::kDefinitions, std::min<std::uint64_t>(written(Lane::kDefinitions), 1),
            [&](Event&& first) {
              if (const auto* identity = std::get_if<event::Identity>(&first.body)) identity_ = *identity;
            });
  if (identity_.world_size == 0) throw UnreadableLog("it does not say which rank wrote it");
  position(Lane::kDefinitions) = {};
}

void LogReader::read_header(int file) {
  const std::size_t length = read_at(file, &header_, sizeof header_, 0);
  if (length < offsetof(format::FileHeader, header_bytes) || header_.magic != format::kMagic) {
    throw UnreadableLog(length == 0 ? "it is empty" : "it does not begin like an oddrank log");
  }
  if (header_.version > format::kVersion) {
    throw NewerLogFormat(fmt::format("{} is in log format {}, and this oddrank reads up to format {}. Upgrade oddrank",
                                     path_.string(), header_.version, format::kVersion));
  }
  if (length < sizeof header_ || header_.check != format::header_check(header_) ||
      header_.chunk_bytes <= sizeof(format::ChunkHeader) || header_.chunk_bytes > kMaxChunkBytes) {
    throw UnreadableLog("its header is damaged");
  }
  header_.host.back() = '\0';
}

bool LogReader::refresh_counts(int file) {
  constexpr std::size_t kBegin = offsetof(format::FileHeader, chunk_count);
  format::FileHeader fresh = header_;
  struct stat status {};
  if (read_at(file, reinterpret_cast<char*>(&fresh) + kBegin, sizeof fresh - kBegin, kBegin) != sizeof fresh - kBegin ||
      fstat(file, &status) != 0) {
    report_damage("the file is cut short");
    return false;
  }
  header_ = fresh;
  const auto size = static_cast<std::uint64_t>(status.st_size);
  if (size < offset_of(header_.chunk_count)) {
    report_damage("the file is cut short");
    header_.chunk_count = static_cast<std::uint32_t>(size / header_.chunk_bytes + 1);
  }
  return true;
}

bool LogReader::read_some(const Sink& sink) {
  const FileDescriptor file = open_log(path_);
  if (!file) report_damage(std::strerror(errno));
  if (!file || !refresh_counts(file.get())) return false;
  // Each count is taken before that of the lanes which its records depend on.
  const std::uint64_t life_goal = written(Lane::kLife);
  refresh_counts(file.get());
  const std::uint64_t communication_goal = written(Lane::kCommunication);
  const std::uint64_t activity_goal = written(Lane::kActivity);
  refresh_counts(file.get());
  read_lane(file.get(), Lane::kDefinitions, written(Lane::kDefinitions), sink);

  const bool has_more = read_chunk(file.get(), Lane::kCommunication, communication_goal, sink);
  if (read_chunk(file.get(), Lane::kActivity, activity_goal, sink) || has_more) return true;
  read_lane(file.get(), Lane::kLife, life_goal, sink);
  return false;
}

bool LogReader::read_some(Lane lane, const Sink& sink) {
  const FileDescriptor file = open_log(path_);
  if (!file) report_damage(std::strerror(errno));
  if (!file || !refresh_counts(file.get())) return false;
  return read_chunk(file.get(), lane, written(lane), sink);
}

bool LogReader::read_chunk(int file, Lane lane, std::uint64_t goal, const Sink& sink) {
  const Position& at = position(lane);
  const std::uint64_t before = at.next_record;
  while (at.next_record == before && before < goal) read_step(file, lane, goal, sink);
  return at.next_record < goal;
}

std::uint64_t LogReader::written(Lane lane) const { return header_.lanes[static_cast<std::size_t>(lane)].written; }

std::uint64_t LogReader::offset_of(std::uint32_t chunk) const {
  return header_.header_bytes + std::uint64_t{chunk} * header_.chunk_bytes;
}

std::optional<format::ChunkHeader> LogReader::read_chunk_header(int file, std::uint32_t chunk) const {
  format::ChunkHeader header{};
  if (read_at(file, &header, sizeof header, offset_of(chunk)) != sizeof header) return std::nullopt;
  return header;
}

void LogReader::read_lane(int file, Lane lane, std::uint64_t goal, const Sink& sink) {
  while (position(lane).next_record < goal) read_step(file, lane, goal, sink);
}

// Reads what is left of the current chunk, or moves to the next.
void LogReader::read_step(int file, Lane lane, std::uint64_t goal, const Sink& sink) {
  Position& at = position(lane);
  const auto chunk = at.serial != 0 ? read_chunk_header(file, at.chunk) : std::nullopt;
  const std::uint32_t used = chunk ? std::min(chunk->used_bytes, header_.chunk_bytes) : 0;
  if (!chunk || chunk->serial != at.serial || used <= at.offset) {
    enter_next_chunk(file, lane, chunk ? chunk->next_chunk : 0, goal, sink);
    return;
  }
  std::vector<std::byte> bytes(used - at.offset);
  bytes.resize(read_at(file, bytes.data(), bytes.size(), offset_of(at.chunk) + at.offset));
  const auto after = read_chunk_header(file, at.chunk);
  if (bytes.empty() || !after || after->serial != at.serial) {
    at.offset = header_.chunk_bytes;
    return;
  }
  decode(bytes, at, goal, sink);
}

void LogReader::decode(std::span<const std::byte> bytes, Position& at, std::uint64_t goal, const Sink& sink) {
  const std::size_t end = at.offset + bytes.size();
  try {
    while (!bytes.empty() && at.next_record < goal) {
      std::optional<Event> event = decoder_.decode_next(bytes);
      at.offset = static_cast<std::uint32_t>(end - bytes.size());
      ++at.next_record;
      if (event) sink(std::move(*event));
    }
  } catch (const MalformedRecord& error) {
    report_damage(error.what());
    at.offset = header_.chunk_bytes;
  }
}

void LogReader::enter_next_chunk(int file, Lane lane, std::uint32_t hint, std::uint64_t goal, const Sink& sink) {
  Position& at = position(lane);
  std::optional<format::ChunkHeader> best;
  std::uint32_t best_index = 0;
  const auto is_direct_successor = [&](std::uint32_t index) {
    const auto chunk = read_chunk_header(file, index);
    if (chunk && chunk->lane == lane && chunk->serial > at.serial && (!best || chunk->serial < best->serial)) {
      best = chunk;
      best_index = index;
    }
    return best && best->serial == at.serial + 1;
  };
  for (std::uint32_t index = 0; !is_direct_successor(hint) && index < header_.chunk_count; ++index) hint = index;
  if (!best) {
    report_damage("records are missing");
    skip_to(lane, goal, sink);
    return;
  }
  at.serial = best->serial;
  at.chunk = best_index;
  at.offset = sizeof(format::ChunkHeader);
  if (best->first_record < at.next_record) {
    report_damage("records are out of order");
    at.offset = header_.chunk_bytes;
  } else if (best->first_record > at.next_record) {
    refresh_counts(file);
    if (best->first_record > header_.lanes[static_cast<std::size_t>(lane)].overwritten) {
      report_damage("records are missing");
    }
    skip_to(lane, best->first_record, sink);
  }
}

void LogReader::skip_to(Lane lane, std::uint64_t record, const Sink& sink) {
  Position& at = position(lane);
  if (lane == Lane::kCommunication) sink(Event{0, event::Gap{record - at.next_record}});
  if (lane == Lane::kActivity) sink(Event{0, event::ActivityGap{record - at.next_record}});
  at.next_record = record;
}

void LogReader::report_damage(const std::string& complaint) {
  if (damage_.empty()) damage_ = complaint;
}

}  // namespace oddrank
