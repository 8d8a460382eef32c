#include "launcher/attach/dump_request.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <csignal>
#include <thread>

#include "launcher/attach/remote_call.h"
#include "launcher/base/shell.h"
#include "tracer/log/clock.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// Hexadecimal needs no quoting.
std::string python_bytes(const std::string& text) {
  return fmt::format("bytes.fromhex('{:02x}')", fmt::join(std::vector<unsigned char>(text.begin(), text.end()), ""));
}

// A rank would crash if oddrank ended while it had borrowed a thread.
class HeldSignals {
 public:
  HeldSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::vector<std::string> request_dumps(const FoundJob& job, const std::filesystem::path& folder,
                                       const std::filesystem::path& home) {
  constexpr Nanoseconds kPatience = 10 * kSecond;
  const std::string script = python_bytes(read_file(home / "_flight_recorder.py"));
  std::map<std::string, Ranks> failures;
  std::map<Rank, std::filesystem::path> awaited;
  for (const auto& [rank, process] : job.ranks) {
    const std::filesystem::path file = std::filesystem::absolute(folder) / fmt::format("trace_{}", rank);
    try {
      if (process.read("maps").find("/libtorch_python") == std::string::npos)
        throw std::runtime_error("it does not use PyTorch");
      std::filesystem::remove(file);
      const HeldSignals held;
      call_in_process(process, home / "lib" / "liboddrank_injected.so", "oddrank_run_python",
                      fmt::format("exec({}, {{'__name__': 'in a rank', 'PATH': {}}})", script, python_bytes(file)));
      awaited.emplace(rank, file);
    } catch (const std::runtime_error& error) {
      failures[error.what()].push_back(rank);
    }
  }
  for (const Nanoseconds deadline = read_clock() + kPatience; !awaited.empty() && read_clock() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    std::erase_if(awaited, [](const auto& entry) { return std::filesystem::exists(entry.second); });
  }
  for (const auto& [rank, file] : awaited)
    failures["a thread may hold its GIL, or it may not write to " + folder.string()].push_back(rank);
  std::vector<std::string> notes;
  for (const auto& [reason, ranks] : failures)
    notes.push_back(fmt::format("no Flight Recorder buffer came from {}: {}", name_ranks(ranks), reason));
  return notes;
}

}  // namespace oddrank
