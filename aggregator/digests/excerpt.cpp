#include "aggregator/digests/excerpt.h"

#include <algorithm>

namespace oddrank {

bool Excerpter::is_omitted(std::uint64_t series, std::uint64_t first_block, std::uint64_t last_block) const {
  const auto ranges = plan_.series.find(series);
  return ranges != plan_.series.end() && Plan::covers(ranges->second, first_block, last_block);
}

bool Excerpter::needs(const StretchIndex& stretch) const {
  // A call that was kept and is still open may be waited for anywhere.
  return stretch.has_other_records || stretch.spans.empty() || !waiting_threads_.empty() || !host_calls_.empty() ||
         !std::ranges::all_of(stretch.spans, [&](const StretchIndex::Span& span) {
           return is_omitted(span.series, span.first_block, span.last_block);
         });
}

std::uint64_t Excerpter::count_needless(const Turns& turns, std::uint64_t first) const {
  // The turns after a call that was kept have its end, and the waits for it.
  if (calls_since_kept_ < Turns::kLongestCall * turns.calls) return 0;
  const auto are_omitted = [&](std::uint64_t count) {
    return std::ranges::all_of(turns.parts, [&](const Turns::Part& part) {
      const std::uint64_t begin = part.first.sequence + first * part.calls;
      return is_omitted(part.series, begin / kBlockCalls, (begin + count * part.calls - 1) / kBlockCalls);
    });
  };
  std::uint64_t count = turns.count - first;
  while (count != 0 && !are_omitted(count)) count /= 2;
  return count;
}

void Excerpter::add(const Stretch& stretch, std::string& records) {
  append_record(records, 0, excerpt::Heading{static_cast<std::uint64_t>(stretch.lane), stretch.lost});
  for (const Record& record : Records(stretch.records)) {
    const bool is_kept =
        record.header.time <= cutoff_ && (stretch.lane == format::Lane::kCommunication ? keeps_communication(record)
                                          : stretch.lane == format::Lane::kActivity    ? keeps_activity(record)
                                                                                       : true);
    if (is_kept) records += as_text(record.bytes);
  }
}

bool Excerpter::keeps_communication(const Record& record) {
  switch (record.kind()) {
    case format::Kind::kCall: {
      if (plan_.series.empty()) return true;
      const auto call = record.body<format::Call>();
      const IdHashes::GroupPlace& place = ids_.place(call.group);
      const std::optional<std::uint64_t> series = series_of(place, call);
      const bool is_kept = !series || !is_omitted(*series, call.sequence / kBlockCalls, call.sequence / kBlockCalls);
      calls_since_kept_ = is_kept ? 0 : calls_since_kept_ + 1;
      keeps_all_ = (keeps_all_ && is_kept) || call.id == calls_.last;
      std::erase(waiting_threads_, call.thread);
      if (!is_kept) return false;
      const bool is_on_device = (call.flags & call_flags::kOnDevice) != 0;
      (is_on_device ? device_calls_ : host_calls_).insert(call.id);
      return true;
    }
    case format::Kind::kDone: {
      const auto done = record.body<format::Done>();
      const bool goes_on = done.outcome == Outcome::kEnqueued || done.outcome == Outcome::kFailed;
      return (goes_on ? host_calls_.contains(done.id) : host_calls_.erase(done.id) != 0) || keeps_all_ ||
             device_calls_.contains(done.id) || calls_.is_earlier(done.id);
    }
    case format::Kind::kLaunch: {
      const auto launch = record.body<format::Launch>();
      const std::uint32_t calls = std::min(launch.calls, 2 * kMaxWorldSize);
      for (CallId offset = 0; offset < calls && !keeps_all_; ++offset) {
        if (device_calls_.contains(launch.first + offset)) return true;
      }
      return keeps_all_ || calls_.is_earlier(launch.first);
    }
    case format::Kind::kWait: {
      const auto wait = record.body<format::Wait>();
      return keeps_wait(wait.thread, record.tail<format::Wait>(), wait.calls);
    }
    case format::Kind::kSynchronize: {
      const auto wait = record.body<format::Synchronize>();
      return keeps_wait(wait.thread, record.tail<format::Synchronize>(), wait.launches);
    }
    case format::Kind::kResume: {
      const ThreadId thread = record.body<format::Resume>().thread;
      return std::erase(waiting_threads_, thread) != 0 || keeps_all_ || waiters_.insert(thread).second;
    }
    case format::Kind::kLayout:
    case format::Kind::kReplicas:
    case format::Kind::kFingerprint: return with_tensors_;
    default: return true;
  }
}

bool Excerpter::keeps_wait(ThreadId thread, Bytes ids, std::uint32_t count) {
  waiters_.insert(thread);
  bool is_kept = keeps_all_ || (count == 0 && calls_since_kept_ == 0);
  for (std::size_t offset = 0; !is_kept && offset < std::min(ids.size(), count * sizeof(CallId));
       offset += sizeof(CallId)) {
    const auto id = load<CallId>(ids, offset);
    is_kept = host_calls_.contains(id) || device_calls_.contains(id) || calls_.is_earlier(id);
  }
  if (is_kept && std::ranges::count(waiting_threads_, thread) == 0) waiting_threads_.push_back(thread);
  return is_kept;
}

bool Excerpter::keeps_activity(const Record& record) {
  const Nanoseconds time = record.header.time;
  switch (record.kind()) {
    case format::Kind::kDeviceWork: {
      const auto work = record.body<format::DeviceWork>();
      Total<format::DeviceWork>& total = work_[{work.device, work.kind}];
      total = {work, time, total.count + 1};
      return false;
    }
    case format::Kind::kExecution: {
      auto execution = record.body<format::Execution>();
      if (execution.kind != WorkKind::kKernel) return false;
      Total<format::Execution>& total = kernels_[{execution.device, execution.name}];
      execution.duration += total.body.duration;
      total = {execution, time, total.count + 1};
      return false;
    }
    case format::Kind::kAllocation: {
      const auto allocation = record.body<format::Allocation>();
      PoolTotal& total = pools_[{allocation.device, allocation.pool}];
      if (allocation.in_use >= total.peak.body.in_use) total.peak = {allocation, time, 1};
      if (time >= total.last.time) total.last = {allocation, time, 1};
      return false;
    }
    default: return !scopes_.absorbs(record);
  }
}

void Excerpter::add_totals(std::string& records) {
  append_record(records, 0, excerpt::Heading{static_cast<std::uint64_t>(format::Lane::kActivity), 0});
  append_record(records, 0, scopes_.take());
  const auto add_total = [&](const auto& total) {
    append_record(records, 0, excerpt::Repeat{total.count});
    append_record(records, total.time, total.body);
  };
  for (const auto& [key, total] : work_) add_total(total);
  for (const auto& [key, total] : kernels_) add_total(total);
  for (const auto& [key, total] : pools_) {
    add_total(total.peak);
    add_total(total.last);
  }
}

}  // namespace oddrank
