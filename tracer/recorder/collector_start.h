// Starts `oddrank collect` from a rank, on a node that `oddrank run` is not on.
#pragma once

#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <vector>

#include "tracer/base/node_folder.h"

namespace oddrank {

// Starts the folder's collector, unless a running one holds the lock on its file. Returns an error number, or 0.
inline int start_collector(const std::string& folder) {
  constexpr int kLockDescriptor = 3;
  const char* command = std::getenv(settings::kCommand);
  const FileDescriptor lock(
      open((folder + "/" + settings::kCollectorFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (command == nullptr || !lock) return command == nullptr ? ENOENT : errno;
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return errno == EWOULDBLOCK ? 0 : errno;

  std::vector<char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("ODDRANK_") || std::string_view(*entry).starts_with("LD_LIBRARY_PATH="))
      environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  // The collector must not inherit the rank's output, since a launcher waits for whatever holds that open.
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, lock.get(), kLockDescriptor);
  for (int stream = 0; stream < kLockDescriptor; ++stream)
    posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_RDWR, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  const std::array words{const_cast<char*>(command), const_cast<char*>("collect"), static_cast<char*>(nullptr)};
  pid_t starter = 0;
  const int error = posix_spawn(&starter, command, &files, &attributes, words.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  // The starter forks and exits at once, so that the program is left with no child that it does not know of.
  while (error == 0 && waitpid(starter, nullptr, 0) < 0 && errno == EINTR) {
  }
  return error;
}

}  // namespace oddrank
