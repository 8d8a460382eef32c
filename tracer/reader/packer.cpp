#include "tracer/reader/packer.h"

#include <zstd.h>

#include <cstring>

namespace oddrank {
namespace {

template <class T>
void append_value(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

LogPacker::LogPacker(const LogReader& log) : log_(log.rewound()) {}

std::string LogPacker::next(std::size_t bytes) {
  std::string packed;
  if (is_done_) return packed;
  const LogFile file = log_.open();
  // The counts are those from before any chunk is copied, so they promise nothing that a living rank has yet to write.
  if (table_.empty()) {
    log_.freeze();
    std::string header(std::min(log_.header().header_bytes, format::kChunkBytes), '\0');
    file.read(header.data(), header.size(), 0);
    std::memcpy(header.data(), &log_.header(), std::min(header.size(), sizeof(format::FileHeader)));
    add_frame(header, packed);
  }
  while (packed.size() < bytes && !is_done_) is_done_ = !add_chunk(file, packed);
  if (is_done_) add_seek_table(packed);
  return packed;
}

bool LogPacker::add_chunk(const LogFile& file, std::string& packed) {
  if (next_chunk_ == log_.header().chunk_count) return false;
  const std::uint64_t offset = log_.offset_of(next_chunk_++);
  format::ChunkHeader header{};
  format::ChunkHeader after{};
  std::string records(log_.header().chunk_bytes - sizeof header, '\0');
  if (file.read(&header, sizeof header, offset) != sizeof header) return false;
  const std::size_t used = std::min<std::size_t>(records.size(), header.used_bytes - sizeof header);
  file.read(records.data(), header.serial != 0 ? used : 0, offset + sizeof header);
  file.read(&after, sizeof after, offset);
  if (after.serial != header.serial) header.serial = 0;  // It was reused meanwhile.
  // A chunk's header gets a frame of its own, since readers look through all the headers.
  add_frame({reinterpret_cast<const char*>(&header), sizeof header}, packed);
  add_frame(records, packed);
  return true;
}

void LogPacker::add_frame(std::string_view plain, std::string& packed) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  constexpr int kQuickest = 1;
  const std::size_t begin = packed.size();
  packed.resize(begin + ZSTD_compressBound(plain.size()));
  const std::size_t size = ZSTD_compressCCtx(context.get(), packed.data() + begin, packed.size() - begin, plain.data(),
                                             plain.size(), kQuickest);
  if (ZSTD_isError(size) != 0) throw std::runtime_error(ZSTD_getErrorName(size));
  packed.resize(begin + size);
  table_.push_back({static_cast<std::uint32_t>(size), static_cast<std::uint32_t>(plain.size())});
}

void LogPacker::add_seek_table(std::string& packed) const {
  append_value(packed, seek_table::kFrameMagic);
  append_value(packed,
               static_cast<std::uint32_t>(table_.size() * sizeof(seek_table::Entry) + seek_table::kFooterBytes));
  for (const seek_table::Entry& entry : table_) append_value(packed, entry);
  append_value(packed, static_cast<std::uint32_t>(table_.size()));
  packed += '\0';  // no checksums: records have their own
  append_value(packed, seek_table::kFooterMagic);
}

}  // namespace oddrank
