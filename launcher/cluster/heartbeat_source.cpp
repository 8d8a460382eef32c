#include "launcher/cluster/heartbeat_source.h"

#include <algorithm>

namespace oddrank {
namespace {

constexpr std::size_t kCheckpointsOfRank = 10;
constexpr std::uint64_t kLatestRecords = 4096;

bool is_rank(const RankLog& log) {
  return (log.reader.identity().flags & identity_flags::kAlone) == 0 && !log.reader.is_packed();
}

}  // namespace

void PulseSource::read(bool may_skip) {
  while (followed_.size() < logs_.logs().size()) {
    const RankLog* log = logs_.logs()[followed_.size()];
    followed_.push_back({log, log->reader.rewound(),
                         PulseTaker(mix(log->reader.identity().world_size, log->reader.identity().job), log->rank())});
  }
  for (Followed& one : followed_) {
    if (one.log->reader.is_packed() || one.is_done) continue;
    one.is_done = one.log->observation.is_gone;
    one.reader.freeze();
    const LogFile file = one.reader.open();
    const LogReader::StretchSink add = [&](const Stretch& stretch) { one.taker.add(stretch); };
    while (one.reader.read_stretch(file, format::Lane::kDefinitions, add)) {
    }
    // The first stretch finds the reader its place in the ring.
    for (bool skips = may_skip; one.reader.read_stretch(file, format::Lane::kCommunication, add); skips = false) {
      if (skips) one.reader.skip_to_last(file, format::Lane::kCommunication, kLatestRecords, add);
    }
  }
}

message::Pulse PulseSource::take(Nanoseconds now) {
  message::Pulse pulse{.now = now};
  for (Followed& one : followed_) {
    if (!is_rank(*one.log)) continue;
    for (const Checkpoint& checkpoint : one.taker.take_checkpoints(kCheckpointsOfRank)) {
      if (sent_.add(checkpoint)) pulse.checkpoints.push_back(checkpoint);
    }
    const Nanoseconds progress = one.taker.last_progress();
    pulse.last_progress = std::max({pulse.last_progress, progress, one.log->observation.gone_at});
    if (one.log->observation.is_gone) continue;
    ++pulse.living;
    pulse.busy += one.taker.is_waiting() || one.taker.has_finalized() ? 0 : 1;
    if (one.taker.is_waiting() && (pulse.waiting_since == 0 || progress < pulse.waiting_since))
      pulse.waiting_since = progress;
  }
  if (std::exchange(logs_in_roll_, followed_.size()) == followed_.size()) return pulse;
  for (const Followed& one : followed_) {
    if (!is_rank(*one.log)) continue;
    const event::Identity& identity = one.reader.identity();
    if (!pulse.roll || pulse.roll->job != identity.job)
      pulse.roll = {identity.job, static_cast<int>(identity.world_size)};
    if (std::ranges::count(pulse.roll->ranks, one.log->rank()) == 0) pulse.roll->ranks.push_back(one.log->rank());
  }
  return pulse;
}

}  // namespace oddrank
