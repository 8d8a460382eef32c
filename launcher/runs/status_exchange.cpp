#include "launcher/runs/status_exchange.h"

#include <unistd.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "tracer/log/clock.h"

namespace oddrank {
namespace {

// The request is an empty file, which is renamed while it is worked on. Whoever is asking at the time gets the same
// answer.
std::filesystem::path request_of(const RunFolder& folder) { return folder.path() / "status.asked"; }
std::filesystem::path work_of(const RunFolder& folder) { return folder.path() / "status.taken"; }
std::filesystem::path answer_of(const RunFolder& folder, bool as_json) {
  return folder.path() / (as_json ? "status.json" : "status.txt");
}

bool vanishes_within(const std::filesystem::path& path, Nanoseconds patience) {
  std::error_code error;
  for (const Nanoseconds deadline = read_clock() + patience; std::filesystem::exists(path, error);) {
    if (read_clock() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

}  // namespace

JobStatus describe_status(LogSet& logs, const Situation& situation, const JobFile& job_file, Symbolizer& symbolizer) {
  JobStatus status{
      situation.stop,    situation.exit_status, logs.attempts().empty() ? 0 : logs.attempts().back().number, 0, {},
      job_file.directory};
  for (const JobOutage& outage : job_file.outages) {
    if (outage.ended == 0) status.lost_nodes.push_back(outage.host);
  }
  if (logs.attempts().empty()) return status;
  // Of several worlds, that which has waited longest, or else the latest.
  Attempt* shown = nullptr;
  for (Attempt& attempt : logs.attempts()) {
    const bool is_last = &attempt == &logs.attempts().back();
    if (!is_last && attempt.situation_within(situation).stop != Stop::kStillRunning) continue;
    Overview overview = take_overview(attempt.state, attempt.stopped().value_or(situation), symbolizer);
    const auto longest = [](const Overview& one) { return one.waits.empty() ? 0 : one.waits.front().longest; };
    if (shown == nullptr || longest(overview) >= longest(status.overview))
      std::tie(shown, status.overview) = std::pair(&attempt, std::move(overview));
  }
  std::set<std::string> hosts = shown->hosts;
  hosts.insert(status.lost_nodes.begin(), status.lost_nodes.end());
  status.nodes = static_cast<int>(hosts.size());
  const std::optional<Situation> stopped = shown->stopped();
  if (stopped && situation.stop == Stop::kJobEnded) status.stop = stopped->stop;
  return status;
}

std::optional<std::string> request_status(const RunFolder& folder, bool as_json) {
  if (!std::ofstream(request_of(folder))) return std::nullopt;
  if (!vanishes_within(request_of(folder), 5 * kSecond)) {
    unlink(request_of(folder).c_str());
    return std::nullopt;
  }
  if (!vanishes_within(work_of(folder), 120 * kSecond)) return std::nullopt;
  const std::ifstream answer(answer_of(folder, as_json));
  return answer ? std::optional((std::ostringstream() << answer.rdbuf()).str()) : std::nullopt;
}

bool take_status_request(const RunFolder& folder) {
  return access(request_of(folder).c_str(), F_OK) == 0 &&
         std::rename(request_of(folder).c_str(), work_of(folder).c_str()) == 0;
}

void answer_status_request(const RunFolder& folder, const JobStatus& status) {
  RunFolder::write(answer_of(folder, false), render_status_text(status));
  RunFolder::write(answer_of(folder, true), render_status_json(status));
  unlink(work_of(folder).c_str());
}

void remove_status_files(const RunFolder& folder) {
  for (const bool as_json : {false, true}) unlink(answer_of(folder, as_json).c_str());
}

}  // namespace oddrank
