#include "launcher/flight_recorder/dump_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>

#include "launcher/base/console.h"
#include "launcher/flight_recorder/dump.h"
#include "tracer/base/file_descriptor.h"

namespace oddrank::flight {
namespace {

namespace fs = std::filesystem;

constexpr off_t kLargestFile = 256 << 20;
constexpr std::string_view kDigits = "0123456789";

// How much a file looks like a dump, from least to most.
enum class Look : std::uint8_t { kForeign, kPickle, kJsonDump, kPickledDump };

struct Candidate {
  fs::path file;
  std::string prefix;
  std::string number;
  std::string suffix;
  Look look = Look::kForeign;
};

// O_NONBLOCK, so that a named pipe cannot hang the reader.
std::string read_start(const fs::path& path, std::optional<off_t> most) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) throw BadDump(std::strerror(errno));
  if (!S_ISREG(status.st_mode)) throw BadDump("it is no ordinary file");
  if (!most && status.st_size > kLargestFile)
    throw BadDump("it is larger than 256 MiB. Record with a smaller TORCH_FR_BUFFER_SIZE");
  std::string bytes(static_cast<std::size_t>(std::min(status.st_size, most.value_or(kLargestFile))), '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = read(file.get(), bytes.data() + done, bytes.size() - done);
    if (count < 0) throw BadDump(std::strerror(errno));
    if (count == 0) bytes.resize(done);
    done += static_cast<std::size_t>(count);
  }
  return bytes;
}

Look look_at(const fs::path& file) {
  constexpr off_t kSample = 4096;
  std::string start;
  try {
    start = read_start(file, kSample);
  } catch (const BadDump&) {
    return Look::kForeign;
  }
  const bool has_keys = std::ranges::any_of(std::array{"pg_config", "collective_seq_id", "nccl_comm_state"},
                                            [&](const char* key) { return start.find(key) != std::string::npos; });
  if (start.starts_with('\x80')) return has_keys ? Look::kPickledDump : Look::kPickle;
  const std::size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  return has_keys && start[first] == '{' ? Look::kJsonDump : Look::kForeign;
}

void consider(const fs::path& file, std::vector<Candidate>& candidates) {
  const std::string name = file.filename();
  const std::size_t end = name.find_last_of(kDigits) + 1;
  const std::size_t start = end != 0 ? name.find_last_not_of(kDigits, end - 1) + 1 : 0;
  candidates.push_back({file, name.substr(0, start), name.substr(start, end - start), name.substr(end), look_at(file)});
}

// Returns the folders within.
std::vector<fs::path> list_folder(const fs::path& folder, const std::string& prefix,
                                  std::vector<Candidate>& candidates) {
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code ignored;
    const std::string name = entry->path().filename();
    if (entry->is_directory(ignored)) {
      folders.push_back(entry->path());
    } else if (name.starts_with(prefix) && name.find_first_of(kDigits) != std::string::npos) {
      consider(entry->path(), candidates);
    }
  }
  return folders;
}

bool is_dump(const Candidate& candidate) { return candidate.look > Look::kPickle; }

std::vector<Candidate> list_candidates(const fs::path& path) {
  std::vector<Candidate> candidates;
  std::error_code error;
  if (fs::is_directory(path, error)) {
    if (fs::exists(path / "job.json", error)) return {};
    const std::vector<fs::path> folders = list_folder(path, "", candidates);
    // Dumps that were fetched from several hosts often lie in a folder for each.
    if (std::ranges::none_of(candidates, is_dump)) {
      for (const fs::path& folder : folders) list_folder(folder, "", candidates);
    }
  } else if (fs::exists(path, error)) {
    consider(path, candidates);
  } else if (path.has_filename()) {
    list_folder(path.has_parent_path() ? path.parent_path() : ".", path.filename(), candidates);
  }
  // A file that is empty or ruined is known for a dump by its siblings' names.
  const bool has_dump = std::ranges::any_of(candidates, is_dump);
  std::set<std::pair<std::string, std::string>> families;
  for (const Candidate& one : candidates) {
    if (one.look > (has_dump ? Look::kPickle : Look::kForeign)) families.emplace(one.prefix, one.suffix);
  }
  std::erase_if(candidates, [&](const Candidate& one) { return !families.contains({one.prefix, one.suffix}); });
  std::ranges::sort(candidates, [](const Candidate& one, const Candidate& other) {
    return std::tie(other.look, one.file) < std::tie(one.look, other.file);
  });
  return candidates;
}

}  // namespace

std::map<Rank, fs::path> find_dumps(const fs::path& path) {
  std::map<Rank, fs::path> files;
  for (const Candidate& one : list_candidates(path)) {
    Rank rank = kMaxRanks;
    std::from_chars(one.number.data(), one.number.data() + one.number.size(), rank);
    if (rank >= kMaxRanks) {
      throw UsageError(
          fmt::format("the last number in the name of {} must be its rank, from 0 to {}: a dump itself "
                      "does not say who wrote it",
                      one.file.string(), kMaxRanks - 1));
    }
    const auto [known, is_new] = files.emplace(rank, one.file);
    // Of one dump in both formats, the pickle has come first. It has the stacks.
    if (is_new || fs::path(known->second).replace_extension() == fs::path(one.file).replace_extension()) continue;
    throw UsageError(fmt::format(
        "rank {} has two dumps, {} and {}. Name one set by its folder, or by how its names "
        "begin: oddrank analyze {}",
        rank, known->second.string(), one.file.string(), shell_word((one.file.parent_path() / one.prefix).string())));
  }
  return files;
}

std::string read_dump_file(const fs::path& file) { return read_start(file, std::nullopt); }

}  // namespace oddrank::flight
