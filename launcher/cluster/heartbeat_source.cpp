#include "launcher/cluster/heartbeat_source.h"

#include <algorithm>

namespace oddrank {
namespace {

constexpr std::size_t kSamplesOfRank = 10;
// After skipping, ranks hardly share digest samples. But at such a rate the logs are soon examined anyway.
constexpr std::uint64_t kLatestRecords = 4096;

bool is_rank(const RankLog& log) {
  return (log.reader.identity().flags & identity_flags::kAlone) == 0 && !log.reader.is_packed();
}

}  // namespace

void HeartbeatSource::read() {
  while (followed_.size() < logs_.logs().size()) {
    const RankLog* log = logs_.logs()[followed_.size()];
    followed_.push_back(
        {log, log->reader.rewound(),
         HeartbeatTaker(mix(log->reader.identity().world_size, log->reader.identity().job), log->rank())});
  }
  for (Followed& one : followed_) {
    if (one.log->reader.is_packed() || one.is_done) continue;
    one.is_done = one.log->observation.is_gone;
    one.reader.freeze();
    const LogFile file = one.reader.open();
    const LogReader::StretchSink add = [&](const Stretch& stretch) { one.taker.add(stretch); };
    while (one.reader.read_stretch(file, format::Lane::kDefinitions, add)) {
    }
    one.reader.limit_to_last(kLatestRecords);
    while (one.reader.read_stretch(file, format::Lane::kCommunication, add)) {
    }
  }
}

message::Heartbeat HeartbeatSource::take(Nanoseconds now) {
  message::Heartbeat heartbeat{.now = now, .last_movement = movement_.last_movement(logs_.logs(), now)};
  for (Followed& one : followed_) {
    if (!is_rank(*one.log)) continue;
    for (const DigestSample& sample : one.taker.take_samples(kSamplesOfRank)) {
      if (sent_.add(sample)) heartbeat.samples.push_back(sample);
    }
    const Nanoseconds progress = one.taker.last_progress();
    heartbeat.last_progress = std::max({heartbeat.last_progress, progress, one.log->observation.gone_at});
    if (one.log->observation.is_gone) continue;
    ++heartbeat.living;
    heartbeat.busy += one.taker.is_waiting() || one.taker.has_finalized() ? 0 : 1;
    if (one.taker.is_waiting() && (heartbeat.waiting_since == 0 || progress < heartbeat.waiting_since))
      heartbeat.waiting_since = progress;
  }
  if (std::exchange(logs_listed_, followed_.size()) == followed_.size()) return heartbeat;
  for (const Followed& one : followed_) {
    if (!is_rank(*one.log)) continue;
    const event::Identity& identity = one.reader.identity();
    if (!heartbeat.rank_list || heartbeat.rank_list->job != identity.job)
      heartbeat.rank_list = {identity.job, static_cast<int>(identity.world_size)};
    if (std::ranges::count(heartbeat.rank_list->ranks, one.log->rank()) == 0)
      heartbeat.rank_list->ranks.push_back(one.log->rank());
  }
  return heartbeat;
}

}  // namespace oddrank
