#include "aggregator/digests/heartbeat.h"

#include <algorithm>
#include <bit>

namespace oddrank {
namespace {

int roundness(std::uint64_t sequence) { return std::countr_zero(sequence + 1); }

}  // namespace

void HeartbeatTaker::add(const Stretch& stretch) {
  if (stretch.lost != 0) waits_.clear();
  for (const Record& record : Records(stretch.records)) {
    if (stretch.lane == format::Lane::kDefinitions) {
      ids_.define(record);
      if (last_progress_ == 0) last_progress_ = record.header.time;
      continue;
    }
    switch (record.kind()) {
      case format::Kind::kCall: {
        const auto call = record.body<format::Call>();
        if (call.op == Op::kProbe && (call.flags & call_flags::kImmediate) != 0) continue;
        add_call(call, record.header.time);
        break;
      }
      case format::Kind::kDone:
        if (record.body<format::Done>().outcome == Outcome::kCompleted &&
            record.body<format::Done>().id == unfinished_on_device_)
          unfinished_on_device_ = 0;
        end_waits_for(record.body<format::Done>().id);
        break;
      case format::Kind::kLaunch: end_waits_for(record.body<format::Launch>().first); break;
      case format::Kind::kWait:
      case format::Kind::kSynchronize:
        static_assert(offsetof(format::Wait, mode) == offsetof(format::Synchronize, mode));
        set_wait(record.body<format::Wait>().thread, 0);
        if (record.body<format::Wait>().mode == WaitMode::kPoll) continue;
        break;
      case format::Kind::kResume:
        std::erase_if(waits_, [&](const auto& wait) { return wait.first == record.body<format::Resume>().thread; });
        break;
      default: continue;
    }
    last_progress_ = record.header.time;
  }
}

void HeartbeatTaker::add_call(const format::Call& call, Nanoseconds time) {
  std::erase_if(waits_, [&](const auto& wait) { return wait.first == call.thread; });
  if ((call.flags & (call_flags::kBlocking | call_flags::kProvisional)) != 0) set_wait(call.thread, call.id);
  if ((call.flags & call_flags::kOnDevice) != 0) unfinished_on_device_ = call.id;
  has_finalized_ |= call.op == Op::kFinalize;
  const IdHashes::GroupPlace& place = ids_.place(call.group);
  // Across an intercommunicator, ranks that stand by leave out arguments.
  if (place.size < 2 || place.is_inter || static_cast<std::size_t>(call.op) >= kOpTraits.size() ||
      !is_collective(call.op) || call.op == Op::kDeclareGroup || is_leaving(call.op))
    return;
  const DigestSample sample{place.key, call.sequence, static_cast<std::uint32_t>(call.digest)};
  Progress& progress = unreported_.try_emplace(call.group, Progress{sample, sample, time}).first->second;
  progress.latest = sample;
  if (roundness(call.sequence) >= roundness(progress.roundest.sequence)) progress.roundest = sample;
}

void HeartbeatTaker::end_waits_for(CallId call) {
  std::erase_if(waits_, [&](const auto& wait) { return wait.second == call; });
}

void HeartbeatTaker::set_wait(ThreadId thread, CallId call) {
  const auto known = std::ranges::find(waits_, thread, &std::pair<ThreadId, CallId>::first);
  (known != waits_.end() ? *known : waits_.emplace_back()) = {thread, call};
}

std::vector<DigestSample> HeartbeatTaker::take_samples(std::size_t most) {
  std::vector<std::pair<Nanoseconds, GroupId>> oldest_first;
  oldest_first.reserve(unreported_.size());
  for (const auto& [group, progress] : unreported_) oldest_first.emplace_back(progress.since, group);
  std::ranges::sort(oldest_first);
  std::vector<DigestSample> samples;
  for (const auto& [since, group] : oldest_first) {
    if (samples.size() + 2 > most) break;
    const Progress progress = unreported_.extract(group).mapped();
    samples.push_back(progress.roundest);
    if (progress.latest.sequence != progress.roundest.sequence) samples.push_back(progress.latest);
  }
  return samples;
}

bool DigestSampleBook::add(const DigestSample& sample) {
  constexpr std::size_t kMostPerGroup = 64;
  constexpr std::size_t kMostGroups = 1U << 18;
  if (conflicting_.contains(sample.group)) return false;
  // A program may make and free communicators for ever. Digests roll, so nothing is lost with the old ones.
  if (groups_.size() > kMostGroups) groups_.clear();
  std::map<std::uint64_t, std::uint32_t>& digests = groups_[sample.group];
  const auto [known, is_new] = digests.emplace(sample.sequence, sample.digest);
  if (!is_new) return known->second != sample.digest && conflicting_.insert(sample.group).second;
  // Drops the sample that a lagging member is least likely to report: an old sample whose number is not round.
  const auto worth = [&](const auto& entry) {
    const int age = static_cast<int>(std::bit_width(digests.rbegin()->first - entry.first));
    return roundness(entry.first) - age;
  };
  if (digests.size() > kMostPerGroup) digests.erase(std::ranges::min_element(digests, {}, worth));
  return true;
}

}  // namespace oddrank
