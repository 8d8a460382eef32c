#include "launcher/cluster/log_delivery.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "launcher/base/console.h"
#include "launcher/base/parallel.h"
#include "launcher/cluster/invitation.h"
#include "tracer/base/environment.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;

bool append_to(const fs::path& path, std::string_view bytes, int flags) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, S_IRUSR | S_IWUSR);
  if (file < 0) return false;
  for (ssize_t written = 0; !bytes.empty() && (written = write(file, bytes.data(), bytes.size())) > 0;) {
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  // A network file system may report a failure only here.
  return close(file) == 0 && bytes.empty();
}

fs::path packed_path(const fs::path& folder, const std::string& name) {
  return folder / (name + std::string(kPackedSuffix));
}

bool pack_log(const RankLog& log, const fs::path& folder) {
  constexpr std::size_t kPartBytes = 4U << 20;
  PackedLogFile file(folder, log.name());
  for (LogPacker packer(log.reader); !packer.is_done();) {
    if (!file.append(packer.next(kPartBytes))) return false;
  }
  return file.finish();
}

}  // namespace

bool PackedLogFile::is_proper_name(const std::string& name) {
  constexpr std::size_t kLongest = 200;
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '.';
  };
  return name.starts_with("rank-") && name.ends_with(format::kFileSuffix) && name.size() <= kLongest &&
         std::ranges::all_of(name, is_plain);
}

PackedLogFile::PackedLogFile(const fs::path& folder, const std::string& name)
    : path_(packed_path(folder, name)), partial_(fmt::format("{}.{}.partial", path_.string(), random_word(4))) {}

PackedLogFile::~PackedLogFile() {
  const int error = errno;
  unlink(partial_.c_str());
  errno = error;
}

bool PackedLogFile::append(std::string_view bytes) { return append_to(partial_, bytes, O_APPEND); }

bool PackedLogFile::finish() { return std::rename(partial_.c_str(), path_.c_str()) == 0; }

void store_explanation(const fs::path& folder, const std::string& text) {
  append_to(folder / fmt::format("{}{}", mix(0, text), settings::kExplanationSuffix), text, O_EXCL);
}

bool move_logs(const LogServer& logs, const fs::path& source, const fs::path& folder, bool keeps_copies) {
  std::atomic<int> failure = 0;
  in_parallel(logs.logs().size(), [&](std::size_t index) {
    const RankLog& log = *logs.logs()[index];
    std::error_code error;
    if (log.reader.is_packed() || !fs::exists(log.reader.path(), error)) return;
    if ((keeps_copies && fs::exists(packed_path(folder, log.name()), error)) || pack_log(log, folder)) {
      unlink(log.reader.path().c_str());
    } else {
      failure = errno != 0 ? errno : EIO;
    }
  });
  if (failure != 0) {
    say(fmt::format("cannot pack logs into {}: {}. They remain in {}", folder.string(), std::strerror(failure),
                    source.string()));
    return false;
  }
  std::error_code error;
  if (fs::equivalent(source, folder, error)) return true;
  for (const std::string& problem : logs.problems()) store_explanation(folder, problem);
  remove_local_folder(source);
  return true;
}

void move_local_logs(const fs::path& source, const fs::path& folder) {
  LogServer logs({source}, LogServer::Time::kPostMortem);
  logs.refresh();
  move_logs(logs, source, folder, false);
}

void remove_local_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

}  // namespace oddrank
