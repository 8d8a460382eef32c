// The collector that the first rank on another node starts. It gets its folder's lock as descriptor 3.
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include <sys/file.h>
#include <fstream>
#include <thread>
#include "launcher/base/console.h"
#include "launcher/cluster/collector.h"
#include "launcher/cluster/log_delivery.h"
#include "launcher/commands/collect.h"
#include "tracer/base/node_folder.h"
#include "tracer/base/system_calls.h"

namespace oddrank {
namespace {

// The rank waits for the parent. The child belongs to no process group that a launcher would end with the rank.
bool leave_rank_behind() {
  constexpr int kFirstInherited = 4;
  close_descriptors_from(kFirstInherited);
  if (fork() != 0) return false;
  setsid();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // A rank is often bound to one core, which is its own.
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof all);
  sched_setaffinity(0, sizeof all, &all);
  return true;
}

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

int collect() {
  const std::optional<Invitation> invitation = Invitation::parse(setting(settings::kInvitation));
  if (!invitation || !is_other_node()) throw UsageError("oddrank starts collectors by itself. See oddrank --help");
  if (!leave_rank_behind()) return exit_status::kSuccess;

  // Where the disk is shared, this tells an aggregator with no rank beside it to listen.
  const std::filesystem::path shared = setting(settings::kRunLogs);
  std::ofstream(shared / settings::kSpansNodesFile).close();

  const std::filesystem::path source = node_folder();
  Collector collector(*invitation, source, std::strtoull(setting(settings::kNodeTimeout).c_str(), nullptr, 10), false);
  do {
    collector.work();
    if (std::filesystem::exists(source / settings::kLeavingFile)) collector.report_exit(0);
  } while (!collector.farewell() && (!collector.is_abandoned() || collector.logs().has_living_ranks()));

  if (collector.has_delivered()) {
    remove_local_folder(source);
  } else if (std::filesystem::is_directory(shared)) {
    collector.logs().refresh();
    if (!collector.logs().has_living_ranks()) move_logs(collector.logs(), source, shared, false);
  }
  return exit_status::kSuccess;
}

int await_collector() {
  constexpr Nanoseconds kLongestWait = 120 * kSecond;
  const std::filesystem::path folder = node_folder();
  const FileDescriptor lock(open((folder / settings::kCollectorFile).c_str(), O_RDONLY | O_CLOEXEC));
  if (!is_other_node() || !lock) return exit_status::kSuccess;
  LogServer logs({folder}, LogServer::Time::kLive);
  logs.refresh();
  if (logs.has_living_ranks() || !std::ofstream(folder / settings::kLeavingFile)) return exit_status::kSuccess;
  for (const Nanoseconds deadline = read_clock() + kLongestWait;
       flock(lock.get(), LOCK_SH | LOCK_NB) != 0 && read_clock() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return exit_status::kSuccess;
}

}  // namespace oddrank
