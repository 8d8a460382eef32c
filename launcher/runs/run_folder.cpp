#include "launcher/runs/run_folder.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <ctime>
#include <fstream>

#include <algorithm>
#include <thread>
#include <utility>
#include "launcher/base/console.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/status_exchange.h"
#include "report/formats.h"
#include "tracer/base/node_folder.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultParent = "oddrank-runs";
constexpr std::array kOwnNames{"logs",      "job.json",    "report.txt",   "report.json",
                               "junit.xml", "report.html", "report.sarif", "report.md"};

std::string fresh_name() {
  const std::time_t now = std::time(nullptr);
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", std::localtime(&now));
  return fmt::format("{}/{}-{}", kDefaultParent, stamp.data(), getpid());
}

[[noreturn]] void refuse_occupied(const fs::path& folder, std::string_view name) {
  throw UsageError(
      fmt::format("{} already holds '{}', and an earlier run is never overwritten. Remove it, or choose another --out",
                  folder.string(), name));
}

[[noreturn]] void refuse_unwritable(const fs::path& folder, std::string_view reason) {
  throw UsageError(
      fmt::format("cannot write to the folder {}: {}. Choose another with --out", folder.string(), reason));
}

// The nodes of one torchrun job are usually all given the same --out, which may be on a shared disk.
bool has_just_begun_elsewhere(const RunFolder& folder) {
  constexpr auto kTimeToWriteRecord = std::chrono::seconds(2);
  constexpr auto kTimeToMeet = std::chrono::minutes(15);
  std::error_code error;
  const auto is_being_claimed = [&] {
    return !fs::exists(folder.job_file(), error) && fs::is_empty(folder.logs(), error) &&
           fs::last_write_time(folder.logs(), error) + kTimeToWriteRecord > fs::file_time_type::clock::now();
  };
  for (const auto deadline = std::chrono::steady_clock::now() + kTimeToWriteRecord;
       is_being_claimed() && std::chrono::steady_clock::now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  const std::optional<JobFile> record = JobFile::read(folder.job_file());
  if (!record || record->situation.stop != Stop::kStillRunning || record->host.empty() ||
      record->host == own_host_name().data())
    return false;
  // A run that was killed leaves the same job file, so the file counts only while it is fresh.
  const bool is_fresh = fs::last_write_time(folder.job_file(), error) + kTimeToMeet > fs::file_time_type::clock::now();
  return (is_fresh && !record->spans_nodes && fs::is_empty(folder.logs(), error)) ||
         request_status(folder, false).has_value();
}

}  // namespace

RunFolder RunFolder::claim(const std::optional<std::string>& requested) {
  if (requested && requested->empty()) throw UsageError("--out needs the name of a folder");
  const fs::path path = requested.value_or(fresh_name());
  std::error_code error;
  RunFolder folder(path, fs::create_directories(path, error));
  if (error) refuse_unwritable(path, error.message());
  const auto* taken = std::ranges::find_if(
      kOwnNames, [&](const char* name) { return fs::exists(fs::symlink_status(path / name, error)); });
  // Of two runs that start together, only one can make the folder of logs.
  if (taken != kOwnNames.end() || mkdir(folder.logs().c_str(), S_IRWXU) != 0) {
    if (taken == kOwnNames.end() && errno != EEXIST) refuse_unwritable(path, std::strerror(errno));
    if (!has_just_begun_elsewhere(folder)) refuse_occupied(path, taken != kOwnNames.end() ? *taken : "logs");
    folder = claim(path / fmt::format("{}-{}", host_for_file_names(), getpid()));
    folder.is_guest_ = true;
  }
  return folder;
}

RunFolder RunFolder::open(const std::string& path) {
  RunFolder folder(path, false);
  std::error_code error;
  const fs::directory_iterator listing(folder.path(), error);
  if (error) throw UsageError(fmt::format("cannot read the folder {}: {}", path, error.message()));
  if (!fs::exists(folder.logs(), error) && !fs::exists(folder.job_file(), error)) {
    throw UsageError(
        fmt::format("{} holds no run: it has neither 'logs' nor 'job.json'. Name the folder that `oddrank run` wrote, "
                    "or for analyze one of Flight Recorder dumps",
                    path));
  }
  return folder;
}

bool RunFolder::write(const fs::path& file, std::string_view text) {
  const fs::path partial = fmt::format("{}.{}-{}.partial", file.string(), host_for_file_names(), getpid());
  std::ofstream stream(partial, std::ios::binary);
  stream << text;
  stream.close();
  if (stream && std::rename(partial.c_str(), file.c_str()) == 0) return true;
  say(fmt::format("cannot write {}: {}", file.string(), std::strerror(errno)));
  unlink(partial.c_str());
  return false;
}

std::vector<fs::path> RunFolder::log_folders(const std::string& local_folder) const {
  if (local_folder.empty()) return {logs()};
  return {logs(), local_folder + host_for_file_names()};
}

void RunFolder::move_in() {
  if (!std::exchange(is_guest_, false)) return;
  release();
  path_ = path_.parent_path();
  is_own_ = false;
}

void RunFolder::release() const {
  unlink(job_file().c_str());
  rmdir(logs().c_str());
  if (is_own_) rmdir(path_.c_str());
  if (is_own_ && path_.parent_path() == kDefaultParent) rmdir(kDefaultParent);
}

}  // namespace oddrank
