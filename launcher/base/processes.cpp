#include "launcher/base/processes.h"

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "launcher/base/shell.h"

namespace oddrank {
namespace {

template <class Visitor>
void for_each_numbered_entry(const std::filesystem::path& folder, Visitor visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.find_first_not_of("0123456789") == std::string::npos) visit(std::stoi(name), entry->path());
  }
}

}  // namespace

std::string Process::read(std::string_view file) const { return read_file(fmt::format("/proc/{}/{}", pid, file)); }

std::string Process::name() const {
  const std::string line = read("comm");
  return line.substr(0, line.find('\n'));
}

bool Process::is_alive() const {
  const std::optional<ProcessInfo> now = read_process_info(pid);
  return now && now->start == info.start && !now->has_ended();
}

std::map<int, std::string> Process::open_files() const {
  std::map<int, std::string> files;
  for_each_numbered_entry(fmt::format("/proc/{}/fd", pid), [&](int number, const std::filesystem::path& link) {
    std::error_code ignored;
    files[number] = std::filesystem::read_symlink(link, ignored);
  });
  return files;
}

Processes list_processes() {
  std::multimap<pid_t, Process> children;
  std::set<pid_t> known;
  for_each_numbered_entry("/proc", [&](pid_t pid, const std::filesystem::path&) {
    if (const std::optional<ProcessInfo> info = read_process_info(pid)) {
      children.emplace(info->parent, Process{pid, *info});
      known.insert(pid);
    }
  });
  Processes all;
  for (const auto& [parent, process] : children) {
    if (!known.contains(parent)) all.push_back(process);
  }
  for (std::size_t index = 0; index < all.size(); ++index) {
    for (auto [child, end] = children.equal_range(all[index].pid); child != end; ++child) all.push_back(child->second);
  }
  return all;
}

Processes list_descendants() {
  const pid_t self = getpid();
  Processes family =
      with_descendants(list_processes(), [&](const Process& process) { return process.info.parent == self; });
  std::erase_if(family, [](const Process& process) { return process.info.has_ended(); });
  return family;
}

Processes with_descendants(const Processes& all, const std::function<bool(const Process&)>& is_root) {
  Processes chosen;
  std::set<pid_t> ids;
  for (const Process& process : all) {
    if (!ids.contains(process.info.parent) && !is_root(process)) continue;
    ids.insert(process.pid);
    chosen.push_back(process);
  }
  return chosen;
}

}  // namespace oddrank
