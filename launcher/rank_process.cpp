#include "launcher/rank_process.h"

#include "tracer/log/process_info.h"

namespace oddrank {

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

}  // namespace oddrank
