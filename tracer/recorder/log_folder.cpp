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

#include <poll.h>
#include "tracer/base/environment.h"
#include "tracer/base/file_descriptor.h"
#include "tracer/base/launcher_variables.h"
#include "tracer/base/process_info.h"
#include "tracer/recorder/collector_start.h"

namespace oddrank {
namespace {

std::uint64_t log_limit() {
  const char* text = std::getenv(settings::kLogLimitBytes);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : settings::kDefaultLogLimitBytes;
}

std::string unique_stem(int rank) {
  return "rank-" + std::to_string(rank) + "." + host_for_file_names() + "." + std::to_string(getpid()) + "." +
         std::to_string(read_clock(CLOCK_REALTIME) / 1000 % 1'000'000'000);
}

// Writing past the file-size limit, or to a pipe that nobody reads, would kill the process.
void write_within_limit(int file, std::string_view text) {
  rlimit limit{};
  struct stat status {};
  pollfd reader{file, POLLOUT, 0};
  if (poll(&reader, 1, 0) != 1 || reader.revents != POLLOUT) return;
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || fstat(file, &status) != 0) return;
  if (S_ISREG(status.st_mode) && static_cast<rlim_t>(status.st_size) + text.size() > limit.rlim_cur) return;
  [[maybe_unused]] const ssize_t written = write(file, text.data(), text.size());
}

void complain(const std::string& text) { write_within_limit(STDERR_FILENO, "oddrank: " + text + "\n"); }

}  // namespace

std::string prepare_log_folder() {
  const char* given = std::getenv(settings::kLogFolder);
  if (given == nullptr) return "";
  if (!is_other_node()) {
    const char* outer_step = std::getenv(settings::kLaunchStep);
    if (has_tasks_on_other_nodes() && outer_step != nullptr && outer_step != launcher_step()) {
      const FileDescriptor mark(open((std::string(given) + "/" + settings::kSpansNodesFile).c_str(),
                                     O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
    }
    return given;
  }
  std::string folder = node_folder();
  if (!make_private_folder(folder)) {
    complain("a rank is not recorded, because it cannot make the folder " + folder + ": " + std::strerror(errno) +
             ". Choose another with --local-logs");
    return "";
  }
  if (const int error = start_collector(folder); error != 0) {
    complain("no collector runs on this node (" + std::string(std::strerror(error)) + "), so its logs stay in " +
             folder);
  }
  return folder;
}

std::unique_ptr<LogWriter> create_rank_log(int rank, const std::function<void(LogWriter&)>& introduce) {
  const std::string folder = prepare_log_folder();
  if (folder.empty()) return nullptr;
  const std::string stem = folder + "/" + unique_stem(rank);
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
  const std::string folder = prepare_log_folder();
  if (folder.empty()) return;
  const std::string path = folder + "/" + std::to_string(mix(0, text)) + std::string(settings::kExplanationSuffix);
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file && errno == EEXIST) return;
  if (file) write_within_limit(file.get(), text);
  complain(std::string(text));
}

}  // namespace oddrank
