#include "launcher/supervisor/finding_command.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <sstream>

#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "tracer/base/system_calls.h"

namespace oddrank {
namespace {

constexpr unsigned kCommandSeconds = 60;
constexpr int kLifeline = 3;

bool can_run(const std::string& program) {
  if (program.find('/') != std::string::npos) return access(program.c_str(), X_OK) == 0;
  std::istringstream folders(std::getenv("PATH") != nullptr ? std::getenv("PATH") : "/bin:/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((std::filesystem::path(folder) / program).c_str(), X_OK) == 0) return true;
  }
  return false;
}

[[noreturn]] void become_program(std::vector<std::string> words, const std::map<std::string, std::string>& variables) {
  setpgid(0, 0);
  close(kLifeline);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(arguments.front(), arguments.data());
  say(fmt::format("cannot run '{}': {}", words.front(), std::strerror(errno)));
  _exit(0);
}

// The job's processes are reaped wholesale, which would lose the program's status. So it has a parent of its own.
[[noreturn]] void oversee_program(const std::vector<std::string>& words,
                                  const std::map<std::string, std::string>& variables) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  const pid_t program = fork();
  if (program == 0) become_program(words, variables);
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGCHLD);
  const timespec limit{kCommandSeconds, 0};
  int status = 0;
  if (program < 0) {
    say(fmt::format("cannot run '{}': {}", words.front(), std::strerror(errno)));
  } else if (sigtimedwait(&awaited, nullptr, &limit) < 0 && errno == EAGAIN) {
    kill(-program, SIGKILL);
    say(fmt::format("'{}' was ended after {} s (--on-finding)", words.front(), kCommandSeconds));
  } else if (waitpid(program, &status, 0) == program && status != 0) {
    say(fmt::format("'{}' failed with status {} (--on-finding)", words.front(),
                    WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status)));
  }
  _exit(0);
}

}  // namespace

FindingCommand::FindingCommand(const std::string& command) : words_(split_words(command)) {
  if (words_.empty() || !can_run(words_.front()))
    throw UsageError(
        fmt::format("--on-finding names no program that can be run: '{}'", words_.empty() ? "" : words_.front()));
}

void FindingCommand::start(const std::string& input, const std::map<std::string, std::string>& variables) {
  std::erase_if(running_, [](const FileDescriptor& lifeline) {
    pollfd ended{lifeline.get(), POLLIN, 0};
    return poll(&ended, 1, 0) == 1;
  });
  const FileDescriptor text(memfd_create("finding", MFD_CLOEXEC));
  std::array<int, 2> ends{-1, -1};
  const bool is_ready =
      pwrite(text.get(), input.data(), input.size(), 0) == std::ssize(input) && pipe2(ends.data(), O_CLOEXEC) == 0;
  FileDescriptor reading(ends[0]);
  const FileDescriptor writing(ends[1]);
  const pid_t overseer = is_ready ? fork() : -1;
  if (overseer < 0) return say(fmt::format("cannot run '{}': {}", words_.front(), std::strerror(errno)));
  if (overseer != 0) return running_.push_back(std::move(reading));
  // Standard output is the job's.
  dup2(text.get(), STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  dup2(writing.get(), kLifeline);
  close_descriptors_from(kLifeline + 1);
  oversee_program(words_, variables);
}

void FindingCommand::await_all() {
  for (const FileDescriptor& lifeline : std::exchange(running_, {})) {
    pollfd ended{lifeline.get(), POLLIN, 0};
    poll(&ended, 1, -1);
  }
}

}  // namespace oddrank
