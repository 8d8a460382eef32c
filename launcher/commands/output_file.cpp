#include "launcher/commands/output_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <cstring>

#include "launcher/base/console.h"

namespace oddrank::cli {
namespace {

std::atomic<const char*> unfinished_file{nullptr};

void remove_on_signals(const char* path) {
  unfinished_file = path;
  for (const int ending : {SIGHUP, SIGINT, SIGTERM, SIGXFSZ}) {
    const auto remove_and_end = [](int number) {
      if (const char* file = unfinished_file) unlink(file);
      std::signal(number, SIG_DFL);
      std::raise(number);
    };
    if (std::signal(ending, remove_and_end) == SIG_IGN) std::signal(ending, SIG_IGN);
  }
}

std::string name_partial(const std::filesystem::path& path) {
  std::error_code error;
  const auto status = std::filesystem::symlink_status(path, error);
  return !exists(status) || is_regular_file(status) ? fmt::format("{}.{}.partial", path.string(), getpid()) : "";
}

}  // namespace

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      partial_(name_partial(path_)),
      unnamed_(partial_.empty() ? -1
                                : open(absolute(path_).parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600)) {
  if (!partial_.empty()) remove_on_signals(partial_.c_str());
  const mode_t mask = umask(S_IRWXG | S_IRWXO);
  stream_.open(unnamed_.get() >= 0 ? path_of_unnamed()
               : partial_.empty()  ? path_.string()
                                   : partial_,
               std::ios::binary);
  umask(mask);
  check(stream_.good());
}

OutputFile::~OutputFile() {
  if (!partial_.empty()) unlink(partial_.c_str());
  unfinished_file = nullptr;
}

std::string OutputFile::path_of_unnamed() const { return fmt::format("/proc/self/fd/{}", unnamed_.get()); }

void OutputFile::check(bool is_well) const {
  if (!is_well)
    throw UsageError(
        fmt::format("cannot write {}: {}. Choose another file with --output", path_.string(), std::strerror(errno)));
}

void OutputFile::commit() {
  stream_.close();
  check(stream_.good());
  if (unnamed_.get() >= 0)
    check(linkat(AT_FDCWD, path_of_unnamed().c_str(), AT_FDCWD, partial_.c_str(), AT_SYMLINK_FOLLOW) == 0);
  check(partial_.empty() || std::rename(partial_.c_str(), path_.c_str()) == 0);
}

}  // namespace oddrank::cli
