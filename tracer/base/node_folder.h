// Which node a process is on, and where that node keeps its logs. Ranks, collectors and the launcher must agree.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <string>

#include "tracer/base/environment.h"
#include "tracer/base/file_descriptor.h"
#include "tracer/base/process_info.h"

namespace oddrank {

inline std::string host_for_file_names() {
  std::string host = own_host_name().data();
  std::ranges::replace_if(
      host, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  return host;
}

// Identifies this node by host name and boot id, since hosts may share a name and containers a kernel.
inline std::string own_node() {
  constexpr std::size_t kBootIdLetters = 36;
  std::string boot(kBootIdLetters, '\0');
  const FileDescriptor file(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  boot.resize(static_cast<std::size_t>(std::max<ssize_t>(read(file.get(), boot.data(), boot.size()), 0)));
  return host_for_file_names() + "." + boot;
}

inline std::string own_network() {
  struct stat status {};
  return stat("/proc/self/ns/net", &status) == 0 ? std::to_string(status.st_ino) : "";
}

inline bool is_other_node() {
  const char* home = std::getenv(settings::kHomeNode);
  const char* network = std::getenv(settings::kHomeNetwork);
  const char* logs = std::getenv(settings::kLogFolder);
  if (home == nullptr || network == nullptr || logs == nullptr) return false;
  // If the boot id cannot be read, as for want of a descriptor, the name decides.
  if (!std::string_view(home).starts_with(own_node())) return true;
  // A container may have the host's name, but its own network and disks. It then counts as another node.
  return network != own_network() && access(logs, W_OK) != 0;
}

inline std::string node_folder() {
  const char* prefix = std::getenv(settings::kLocalFolder);
  return (prefix != nullptr ? prefix : "") + host_for_file_names();
}

// Makes a folder for this user alone, or returns false and sets errno. The folder lies where other users can write, so
// an existing folder is refused unless this user owns it.
inline bool make_private_folder(const std::string& path) {
  for (std::size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    mkdir(path.substr(0, slash).c_str(), S_IRWXU);
  }
  struct stat status {};
  if ((mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) || lstat(path.c_str(), &status) != 0) return false;
  errno = EPERM;
  return S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

}  // namespace oddrank
