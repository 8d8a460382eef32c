#include "tracer/recorder/log_folder.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>

#include "tracer/log/file_descriptor.h"
#include "tracer/log/process_info.h"
#include "tracer/recorder/settings.h"

namespace oddrank {
namespace {

std::uint64_t log_limit() {
  const char* text = std::getenv(settings::kLogLimitBytes);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : settings::kDefaultLogLimitBytes;
}

std::string unique_stem(int rank) {
  std::string host = own_host_name().data();
  std::ranges::replace_if(
      host, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  return "rank-" + std::to_string(rank) + "." + host + "." + std::to_string(getpid()) + "." +
         std::to_string(read_clock(CLOCK_REALTIME) / 1000 % 1'000'000'000);
}

// Writing past the file-size limit would kill the process.
void write_within_limit(int file, std::string_view text) {
  rlimit limit{};
  struct stat status {};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || fstat(file, &status) != 0) return;
  if (S_ISREG(status.st_mode) && static_cast<rlim_t>(status.st_size) + text.size() > limit.rlim_cur) return;
  [[maybe_unused]] const ssize_t written = write(file, text.data(), text.size());
}

}  // namespace

std::unique_ptr<LogWriter> create_rank_log(int rank, const std::function<void(LogWriter&)>& introduce) {
  const char* folder = std::getenv(settings::kLogFolder);
  if (folder == nullptr) return nullptr;
  const std::string stem = std::string(folder) + "/" + unique_stem(rank);
  std::unique_ptr<LogWriter> log = LogWriter::create(stem + ".new", log_limit());
  if (log) introduce(*log);
  if (!log || !log->rename(stem + std::string(format::kFileSuffix))) {
    leave_explanation(std::string("a rank is not recorded, because it cannot write its log in ") + folder + ": " +
                      std::strerror(errno));
    return nullptr;
  }
  return log;
}

void leave_explanation(std::string_view text) {
  const char* folder = std::getenv(settings::kLogFolder);
  if (folder == nullptr) return;
  const std::string path =
      std::string(folder) + "/" + std::to_string(mix(0, text)) + std::string(settings::kExplanationSuffix);
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file && errno == EEXIST) return;
  if (file) write_within_limit(file.get(), text);
  write_within_limit(STDERR_FILENO, "oddrank: " + std::string(text) + "\n");
}

}  // namespace oddrank
