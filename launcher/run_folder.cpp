#include "launcher/run_folder.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <ctime>
#include <fstream>

#include "launcher/console.h"
#include "report/formats.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultParent = "oddrank-runs";
constexpr std::array kOwnNames{"logs", "job.json", "report.txt", "report.json", "junit.xml", "report.html"};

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

}  // namespace

RunFolder RunFolder::claim(const std::optional<std::string>& requested) {
  if (requested && requested->empty()) throw UsageError("--out needs the name of a folder");
  const fs::path path = requested.value_or(fresh_name());
  std::error_code error;
  RunFolder folder(path, fs::create_directories(path, error));
  if (error) refuse_unwritable(path, error.message());
  for (const char* name : kOwnNames) {
    if (fs::exists(fs::symlink_status(path / name, error))) refuse_occupied(path, name);
  }
  // Only one of two runs that start together can make this.
  if (mkdir(folder.logs().c_str(), S_IRWXU) != 0) {
    errno == EEXIST ? refuse_occupied(path, "logs") : refuse_unwritable(path, std::strerror(errno));
  }
  return folder;
}

RunFolder RunFolder::open(const std::string& path) {
  RunFolder folder(path, false);
  std::error_code error;
  const fs::directory_iterator listing(folder.path(), error);
  if (error) throw UsageError(fmt::format("cannot read the folder {}: {}", path, error.message()));
  if (!fs::exists(folder.logs(), error) && !fs::exists(folder.job_file(), error)) {
    throw UsageError(fmt::format(
        "{} holds no run: it has neither 'logs' nor 'job.json'. Name the folder that `oddrank run` wrote", path));
  }
  return folder;
}

bool RunFolder::write(const fs::path& file, std::string_view text) {
  const fs::path partial = fmt::format("{}.{}.partial", file.string(), getpid());
  std::ofstream stream(partial, std::ios::binary);
  stream << text;
  stream.close();
  if (stream && std::rename(partial.c_str(), file.c_str()) == 0) return true;
  say(fmt::format("cannot write {}: {}", file.string(), std::strerror(errno)));
  unlink(partial.c_str());
  return false;
}

void RunFolder::release() const {
  unlink(job_file().c_str());
  rmdir(logs().c_str());
  if (is_own_) rmdir(path_.c_str());
  if (is_own_ && path_.parent_path() == kDefaultParent) rmdir(kDefaultParent);
}

}  // namespace oddrank
