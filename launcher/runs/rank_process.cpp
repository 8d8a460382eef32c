#include "launcher/runs/rank_process.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <span>

#include "launcher/base/shell.h"
#include "tracer/base/process_info.h"
#include "tracer/base/system_calls.h"

namespace oddrank {

namespace {

std::uint64_t count_oom_kills() {
  constexpr std::string_view kCounter = "\noom_kill ";
  const std::string counters = read_file("/proc/vmstat");
  const std::size_t found = counters.find(kCounter);
  return found != std::string::npos ? std::strtoull(&counters[found + kCounter.size()], nullptr, 10) : 0;
}

}  // namespace

bool is_local(const RankLog& log) {
  static const auto host = own_host_name();
  static const std::uint64_t pid_namespace = own_pid_namespace();
  return log.reader.header().host == host && log.reader.header().pid_namespace == pid_namespace;
}

void observe_process(RankLog& log, Nanoseconds now) {
  if (log.observation.is_gone || !is_local(log)) return;
  const auto process = read_process_info(static_cast<pid_t>(log.reader.header().pid));
  const bool is_gone = !process || process->start != log.reader.header().process_start || process->has_ended();
  log.observation.is_gone = is_gone;
  log.observation.gone_at = is_gone ? now : 0;
  log.observation.is_suspended = !is_gone && process->is_suspended();
}

bool are_all_suspended(const std::vector<RankLog*>& logs) {
  const auto is_suspended = [](const RankLog* log) { return log->observation.is_suspended; };
  const auto is_running = [&](const RankLog* log) {
    return is_local(*log) && !log->observation.is_gone && !is_suspended(log);
  };
  return std::ranges::any_of(logs, is_suspended) && std::ranges::none_of(logs, is_running);
}

DeathWatch::DeathWatch() : events_(epoll_create1(EPOLL_CLOEXEC)), oom_kills_{count_oom_kills(), count_oom_kills()} {}

void DeathWatch::observe(const std::vector<RankLog*>& logs, Nanoseconds now) {
  // Any further ranks are only polled.
  constexpr int kMaxWatched = 256;
  std::map<std::uint32_t, Nanoseconds> deaths;
  for (RankLog* log : logs) {
    const bool was_gone = log->observation.is_gone;
    const std::uint32_t pid = log->reader.header().pid;
    observe_process(*log, now);
    if (log->observation.is_gone && !was_gone) deaths[pid] = now + kMaxWatched;
    if (log->observation.is_gone || !is_local(*log) || processes_.size() >= kMaxWatched || processes_.contains(pid))
      continue;
    const FileDescriptor& process = processes_[pid] = FileDescriptor(open_process_descriptor(pid));
    epoll_event event{EPOLLIN, {.u32 = pid}};
    epoll_ctl(events_.get(), EPOLL_CTL_ADD, process.get(), &event);
  }
  // epoll lists descriptors in the order that they became ready.
  std::array<epoll_event, kMaxWatched> ready{};
  const int count = std::max(epoll_wait(events_.get(), ready.data(), kMaxWatched, 0), 0);
  for (Nanoseconds place = 0; const epoll_event& event : std::span(ready).first(static_cast<std::size_t>(count))) {
    deaths[std::uint32_t{event.data.u32}] = now + place++;
  }
  for (RankLog* log : logs) {
    const auto death = deaths.find(log->reader.header().pid);
    if (death == deaths.end() || !is_local(*log) || (log->observation.is_gone && log->observation.gone_at < now))
      continue;
    log->observation.is_gone = true;
    log->observation.gone_at = death->second;
    log->observation.met_oom_killer = count_oom_kills() > oom_kills_[0];
  }
  // A large process takes seconds to die, so a kill is remembered for that long.
  constexpr Nanoseconds kTimeToDie = 15 * kSecond;
  if (now >= oom_kills_counted_ + kTimeToDie) {
    oom_kills_ = {oom_kills_[1], count_oom_kills()};
    oom_kills_counted_ = now;
  }
  for (const auto& [pid, time] : deaths) processes_.erase(pid);
}

}  // namespace oddrank
