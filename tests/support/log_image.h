// Builds a log with times, a host and a history of the caller's choosing, which no real writer would allow.
#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "tracer/log/tail_builder.h"
#include "tracer/reader/records.h"

namespace oddrank::test {

class LogImage {
 public:
  LogImage(std::string_view host, Nanoseconds created, Nanoseconds created_unix)
      : header_{.magic = format::kMagic,
                .version = format::kVersion,
                .header_bytes = format::kHeaderBytes,
                .chunk_bytes = format::kChunkBytes,
                .pid = 1,
                .created = created,
                .created_unix = created_unix} {
    host.copy(header_.host.data(), header_.host.size() - 1);
    header_.check = format::header_check(header_);
  }

  TailBuilder tail() { return TailBuilder(storage_); }

  template <class Body>
  void add(format::Lane lane, Nanoseconds time, const Body& body, Bytes tail = {}) {
    make_room(lane, sizeof(format::RecordHeader) + sizeof body + tail.size());
    append_record(chunks_[current_[slot(lane)] - 1].records, time, body, tail);
    ++header_.lanes[slot(lane)].written;
  }

  // As if the ring had overwritten that many records here.
  void lose(format::Lane lane, std::uint64_t records) {
    format::LaneCounts& counts = header_.lanes[slot(lane)];
    counts.overwritten = counts.written += records;
    make_room(lane, format::kChunkBytes);
  }

  void write(const std::string& path) {
    header_.chunk_count = static_cast<std::uint32_t>(chunks_.size());
    std::string bytes(format::kHeaderBytes + chunks_.size() * format::kChunkBytes, '\0');
    std::memcpy(bytes.data(), &header_, sizeof header_);
    for (std::size_t offset = format::kHeaderBytes; Chunk & chunk : chunks_) {
      chunk.header.used_bytes = static_cast<std::uint32_t>(sizeof chunk.header + chunk.records.size());
      std::memcpy(bytes.data() + offset, &chunk.header, sizeof chunk.header);
      chunk.records.copy(bytes.data() + offset + sizeof chunk.header, chunk.records.size());
      offset += format::kChunkBytes;
    }
    std::ofstream(path, std::ios::binary) << bytes;
  }

 private:
  struct Chunk {
    format::ChunkHeader header;
    std::string records;
  };

  static std::size_t slot(format::Lane lane) { return static_cast<std::size_t>(lane); }

  void make_room(format::Lane lane, std::size_t bytes) {
    std::size_t& current = current_[slot(lane)];
    if (current != 0 && chunks_[current - 1].records.size() + bytes <= format::kMaxRecordBytes) return;
    if (current != 0) chunks_[current - 1].header.next_chunk = static_cast<std::uint32_t>(chunks_.size());
    const std::uint64_t serial = current != 0 ? chunks_[current - 1].header.serial + 1 : 1;
    chunks_.push_back({{.serial = serial, .first_record = header_.lanes[slot(lane)].written, .lane = lane}, {}});
    current = chunks_.size();
  }

  format::FileHeader header_;
  std::vector<Chunk> chunks_;
  std::array<std::size_t, format::kLanesInUse> current_{};  // one more than the index
  std::vector<std::byte> storage_ = std::vector<std::byte>(TailBuilder::kMaxBytes);
};

}  // namespace oddrank::test
