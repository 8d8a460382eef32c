#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "launcher/commands/commands.h"
#include "launcher/base/console.h"
#include "launcher/supervisor/installation.h"

namespace oddrank {

int prepare(const std::string& python) {
  const std::string script = installation_home() / "_build.py";
  execlp(python.c_str(), python.c_str(), script.c_str(), nullptr);
  throw UsageError(fmt::format("cannot run {}: {}", python, std::strerror(errno)));
}

}  // namespace oddrank
