// Claims, opens and writes the folder that holds one run's logs and reports.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <vector>

namespace oddrank {

class RunFolder {
 public:
  // Takes the folder for a new run. Throws UsageError if it cannot be written, or holds an earlier run.
  static RunFolder claim(const std::optional<std::string>& requested);
  // Throws UsageError if it holds no run.
  static RunFolder open(const std::string& path);
  // Names the folder without looking at it, for a host on which it may not exist.
  static RunFolder unchecked(const std::string& path) { return {path, false}; }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path logs() const { return path_ / "logs"; }
  // Returns `logs()`, and the folder in which this host keeps its logs until the end.
  [[nodiscard]] std::vector<std::filesystem::path> log_folders(const std::string& local_folder) const;
  [[nodiscard]] std::filesystem::path job_file() const { return path_ / "job.json"; }

  // Writes the file whole or not at all. On failure it tells the user, and returns false.
  static bool write(const std::filesystem::path& file, std::string_view text);

  // Gives the folder up again, when the job could not be started.
  void release() const;

  // Whether this folder lies within the requested folder, because another host had just begun a run there.
  [[nodiscard]] bool is_guest() const { return is_guest_; }
  // Moves a guest into the requested folder, once both runs have turned out to be nodes of one job.
  void move_in();

 private:
  RunFolder(std::filesystem::path path, bool is_own) : path_(std::move(path)), is_own_(is_own) {}

  std::filesystem::path path_;
  bool is_own_;
  bool is_guest_ = false;
};

}  // namespace oddrank
