#include "launcher/attach/python_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "report/escaping.h"
#include "report/json_text.h"

namespace oddrank {
namespace {

// A wheel has py-spy beside the command. Otherwise it is in the same environment, or on the path.
std::string find_py_spy() {
  std::error_code ignored;
  for (auto folder = std::filesystem::read_symlink("/proc/self/exe", ignored); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (const auto program = folder / "bin" / "py-spy"; std::filesystem::exists(program, ignored)) return program;
  }
  if (output_of(".", "command -v py-spy")) return "py-spy";
  throw UsageError(
      "py-spy is needed to read the stacks of Python ranks, and was not found. Install it: pip install py-spy");
}

std::optional<int> spawn_index_in(const Json& frame) {
  const std::string file = frame.at("filename");
  if (frame.at("name") != "_wrap" || !file.ends_with("torch/multiprocessing/spawn.py")) return std::nullopt;
  for (const Json& variable : frame.at("locals")) {
    const std::string text = variable.at("repr").is_string() ? variable.at("repr") : "";
    int index = 0;
    if (variable.at("name") == "i" && std::from_chars(text.data(), text.data() + text.size(), index).ec == std::errc())
      return index;
  }
  return std::nullopt;
}

PythonThread thread_from(const Json& json) {
  PythonThread thread{
      json.at("os_thread_id").is_number() ? json.at("os_thread_id").get<ThreadId>() : 0, {}, json.at("owns_gil")};
  for (const Json& frame : json.at("frames")) {
    thread.stack.push_back({FrameKind::kPython, frame.at("filename"), frame.at("name"), frame.at("line")});
    if (!thread.spawn_index) thread.spawn_index = spawn_index_in(frame);
  }
  return thread;
}

}  // namespace

bool runs_python(const Process& process) {
  const std::string mappings = process.read("maps");
  return mappings.find("/libpython3") != std::string::npos || mappings.find("/bin/python3") != std::string::npos;
}

std::vector<PythonThread> read_python_threads(const Process& process, bool with_spawn_index) {
  static const std::string py_spy = shell_word(find_py_spy());
  const std::string command = fmt::format("{} dump --json --nonblocking {}--pid {} 2>&1; true", py_spy,
                                          with_spawn_index ? "--locals " : "", process.pid);
  // A read fails if the process changes its stack meanwhile.
  constexpr int kTries = 4;
  std::string output;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    output = output_of("/", command).value_or("");
    const Json json = Json::parse(output, nullptr, false);
    if (!json.is_array()) continue;
    std::vector<PythonThread> threads;
    for (const Json& thread : json) threads.push_back(thread_from(thread));
    const auto is_main = [&](const PythonThread& thread) {
      return thread.id != 0 ? thread.id == static_cast<ThreadId>(process.pid)
                            : !thread.stack.empty() && thread.stack.back().function != "_bootstrap";
    };
    std::stable_partition(threads.begin(), threads.end(), is_main);
    return threads;
  }
  throw std::runtime_error(output.substr(0, output.find('\n')));
}

}  // namespace oddrank
