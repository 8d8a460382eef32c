#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "launcher/base/console.h"
#include "launcher/commands/command.h"
#include "launcher/supervisor/installation.h"

namespace oddrank::cli {
namespace {

int prepare(const std::string& python) {
  const std::string script = installation_home() / "_build.py";
  execlp(python.c_str(), python.c_str(), script.c_str(), nullptr);
  throw UsageError(fmt::format("cannot run {}: {}", python, std::strerror(errno)));
}

}  // namespace

Command add_prepare(const CommandLine& line) {
  const auto python = std::make_shared<std::string>();
  CLI::App* command =
      add_command(line.app, "prepare", "Build the recorder for a Python and its PyTorch now, instead of on first use",
                  {"oddrank prepare --python .venv/bin/python"});
  add_python(command, *python);
  return {command, [python] { return prepare(*python); }};
}

}  // namespace oddrank::cli
