// Feeds logs to `analyze`, `show` and `summary`, which must answer or refuse.
//
// Checksums would turn away nearly every mutation of a file, so the input is a list of records, from which the files
// are laid out. In a record's `check` field, the first byte is its lane and the second its log. A record of kind 0 is
// damage instead: its body overwrites the file at the offset in its `time`, and without a body it cuts the file there.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "launcher/analysis/analysis.h"
#include "launcher/commands/dispatch.h"
#include "report/formats.h"
#include "tracer/log/format.h"
#include "tracer/reader/reader.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;

// The least that the reader takes, so that an input spans several.
constexpr std::uint32_t kChunkBytes = 4096;
constexpr std::size_t kLogs = 4;

class LogImage {
 public:
  void add(format::RecordHeader record, std::span<const char> body) {
    if (record.kind == format::Kind{0}) {
      damage_.emplace_back(record.time, body);
      return;
    }
    const std::size_t lane = (record.check & 0xFF) % format::kLanesInUse;
    const auto bytes = static_cast<std::uint32_t>(sizeof record + body.size());
    if (bytes > kChunkBytes - sizeof(format::ChunkHeader)) return;
    format::Checksum checksum = format::begin_checksum(record);
    checksum.add(body.data(), body.size());
    record.check = checksum.value();
    Chunk& chunk = chunk_with_room(lane, bytes);
    chunk.records.append(reinterpret_cast<const char*>(&record), sizeof record).append(body.data(), body.size());
    chunk.header.used_bytes += bytes;
    ++header_.lanes[lane].written;
  }

  void write(const fs::path& path) {
    if (chunks_.empty()) return;
    header_.chunk_count = static_cast<std::uint32_t>(chunks_.size());
    std::string file(reinterpret_cast<const char*>(&header_), sizeof header_);
    for (Chunk& chunk : chunks_) {
      chunk.records.resize(kChunkBytes - sizeof chunk.header);
      file.append(reinterpret_cast<const char*>(&chunk.header), sizeof chunk.header).append(chunk.records);
    }
    std::size_t length = file.size();
    for (const auto& [place, bytes] : damage_) {
      const std::size_t offset = place % file.size();
      if (bytes.empty()) length = offset;
      std::copy_n(bytes.begin(), std::min(bytes.size(), file.size() - offset), file.data() + offset);
    }
    std::memcpy(&header_, file.data(), sizeof header_);
    header_.check = format::header_check(header_);
    std::memcpy(file.data(), &header_, sizeof header_);
    std::ofstream(path, std::ios::binary).write(file.data(), static_cast<std::streamsize>(length));
  }

 private:
  struct Chunk {
    format::ChunkHeader header;
    std::string records;
  };

  Chunk& chunk_with_room(std::size_t lane, std::uint32_t bytes) {
    const auto last = std::find_if(chunks_.rbegin(), chunks_.rend(), [&](const Chunk& chunk) {
      return chunk.header.lane == static_cast<format::Lane>(lane);
    });
    const bool is_first = last == chunks_.rend();
    if (!is_first && last->header.used_bytes + bytes <= kChunkBytes) return *last;
    if (!is_first) last->header.next_chunk = static_cast<std::uint32_t>(chunks_.size());
    chunks_.push_back({{is_first ? 1 : last->header.serial + 1, header_.lanes[lane].written,
                        static_cast<format::Lane>(lane), sizeof(format::ChunkHeader)}});
    return chunks_.back();
  }

  format::FileHeader header_{format::kMagic, format::kVersion, sizeof(format::FileHeader), kChunkBytes};
  std::vector<Chunk> chunks_;
  std::vector<std::pair<std::uint64_t, std::span<const char>>> damage_;
};

struct ScratchFolder {
  // If the reader came to refuse this layout, no input would get any further, and the fuzzer would pass.
  ScratchFolder() {
    const std::array<format::Identity, 2> identity_and_job{{{.world_size = 1}}};
    constexpr std::size_t kBodyBytes = sizeof(format::Identity) + format::kWordBytes;
    LogImage log;
    log.add({format::Kind::kIdentity, (sizeof(format::RecordHeader) + kBodyBytes) / format::kWordBytes},
            {reinterpret_cast<const char*>(&identity_and_job), kBodyBytes});
    fs::create_directories(path);
    log.write(path / "sound");
    if (!LogReader(path / "sound").damage().empty()) std::abort();
  }
  ~ScratchFolder() { fs::remove_all(path); }

  fs::path path = fs::temp_directory_path() / ("oddrank-log-fuzzer-" + std::to_string(getpid()));
};

void lay_out(std::span<const char> input, const fs::path& folder) {
  std::array<LogImage, kLogs> logs;
  for (format::RecordHeader record{}; input.size() >= sizeof record;) {
    std::memcpy(&record, input.data(), sizeof record);
    const std::size_t bytes = std::max(sizeof record, record.words * format::kWordBytes);
    if (bytes > input.size()) break;
    logs[(record.check >> 8 & 0xFF) % kLogs].add(record, input.subspan(sizeof record, bytes - sizeof record));
    input = input.subspan(bytes);
  }
  fs::remove_all(folder);
  fs::create_directories(folder);
  for (std::size_t index = 0; index < kLogs; ++index)
    logs[index].write(folder / ("rank-" + std::to_string(index) + std::string(format::kFileSuffix)));
}

// A refusal is a runtime_error. Any other exception, such as out_of_range, is a fault.
template <class Command>
void answer_or_refuse(Command command) {
  try {
    command();
  } catch (const std::runtime_error&) {
  }
}

void run_command(std::vector<std::string> words) {
  std::vector<char*> pointers(words.size());
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  answer_or_refuse([&] { cli::dispatch(pointers); });
}

}  // namespace
}  // namespace oddrank

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace oddrank;
  static const ScratchFolder scratch;
  const std::string folder = scratch.path;
  lay_out({reinterpret_cast<const char*>(data), size}, scratch.path / "logs");
  answer_or_refuse([&] {
    const Report report = analyze_folder(RunFolder::open(folder));
    if (render_text(report).empty() || render_json(report).empty()) std::abort();
    // No job.json says that the job has ended.
    if (report.verdict() == Verdict::kClean) std::abort();
  });
  run_command({"oddrank", "show", folder, "--rank", "0", "--format", size % 16 == 0 ? "text" : "jsonl"});
  run_command({"oddrank", "summary", folder});
  return 0;
}
