#include "aggregator/digests/digest_scanner.h"

#include <algorithm>

#include "aggregator/checks/reads.h"
#include "aggregator/matching/delays.h"
#include "tracer/reader/libraries.h"

namespace oddrank {
namespace {

constexpr std::size_t kMostKnownCalls = 4096;
constexpr std::size_t kMostOnDevice = 4096;
constexpr std::size_t kMostMeetings = 16;

bool holds_all_back(Op op) {
  return op == Op::kBarrier || op == Op::kAllReduce || op == Op::kAllGather || op == Op::kReduceScatter ||
         op == Op::kInit || op == Op::kConnectGroup || is_joining(op);
}

struct OperandDigest {
  std::uint64_t hash = 0;
  bool is_all_shared = true;  // otherwise a call can be at odds with an equal one
};

OperandDigest digest_operands(const IdHashes& ids, Bytes operands) {
  OperandDigest digest;
  for (std::size_t offset = 0; offset < operands.size();) {
    const auto operand = load<format::Operand>(operands, offset);
    digest.hash = mix(digest.hash + ids.type(operand.type) + static_cast<std::uint64_t>(operand.role),
                      static_cast<std::uint64_t>(operand.count));
    digest.is_all_shared &= operand.role == Role::kData;
    offset += sizeof operand;
    for (std::size_t left = operand.extents; left != 0 && offset < operands.size();
         --left, offset += format::kWordBytes) {
      digest.hash = mix(digest.hash, load<std::uint64_t>(operands, offset));
    }
  }
  return digest;
}

}  // namespace

StretchIndex DigestScanner::add(const Stretch& stretch) {
  index_ = {.has_other_records = stretch.lost != 0};
  for (const Record& record : Records(stretch.records)) {
    if (record.header.time > cutoff_) continue;
    switch (record.kind()) {
      case format::Kind::kCall: add_call(record); break;
      case format::Kind::kDone: add_done(record.body<format::Done>(), record.header.time); break;
      case format::Kind::kLaunch: find_and_index(record.body<format::Launch>().first); break;
      case format::Kind::kWait:
      case format::Kind::kSynchronize: waiters_.insert(record.body<format::Wait>().thread); break;
      // An earlier examination may have read the wait that it ends.
      case format::Kind::kResume:
        index_.has_other_records |= !waiters_.contains(record.body<format::Resume>().thread);
        break;
      case format::Kind::kReplicas:
        has_results_ |= record.body<format::Replicas>().bond == Bond::kResult;
        [[fallthrough]];
      default: index_.has_other_records = true;
    }
  }
  return std::move(index_);
}

void DigestScanner::pass_over(const Turns& turns, std::uint64_t pauses) {
  for (const Turns::Part& part : turns.parts) {
    Strand& strand = strand_for(part.series, ids_.place(part.first.group), part.first);
    strand.loops.push_back({(part.first.sequence + kBlockCalls - 1) / kBlockCalls,
                            (part.first.sequence + turns.count * part.calls) / kBlockCalls, part.calls});
    strand.pauses += strand.is_collective && strand.place.size > 1 ? pauses : 0;
  }
}

void DigestScanner::add_call(const Record& record) {
  const auto call = record.body<format::Call>();
  const IdHashes::GroupPlace& place = ids_.place(call.group);
  const std::optional<std::uint64_t> key = series_of(place, call);
  calls_ = {calls_.first != 0 ? calls_.first : call.id, call.id};
  index_.has_other_records |= !key;
  if (!key) return;
  Strand& strand = strand_for(*key, place, call);
  digest(strand, call, record.tail<format::Call>());
  const Spot spot{&strand, static_cast<std::uint32_t>(strand.entries.size() - 1)};
  index(spot);

  OpenCall& slot = recent_calls_[call.id % recent_calls_.size()];
  if (slot.id != 0) old_calls_[slot.id] = slot;
  const bool is_on_device = (call.flags & call_flags::kOnDevice) != 0;
  slot = {call.id,
          spot,
          call.parent != 0 ? last_served_ : Spot{},
          call.sequence,
          clock_ && place.size > 1 && holds_all_back(call.op) && (call.flags & call_flags::kImmediate) == 0,
          is_on_device,
          record.header.time};
  if (library_of(place.api).is_framework) last_served_ = spot;
  if (!is_on_device || !library_of(place.api).launches_kernels) return;
  strand.on_device.push_back(slot);
  // Beyond the limit the oldest call is taken to have run, as in DeviceQueue.
  if (strand.on_device.size() <= kMostOnDevice) return;
  old_calls_.erase(strand.on_device.front().id);
  strand.on_device.pop_front();
}

DigestScanner::Strand& DigestScanner::strand_for(std::uint64_t key, const IdHashes::GroupPlace& place,
                                                 const format::Call& call) {
  const bool is_message = !is_collective(call.op);
  const int member = is_message ? (is_send(call.op) ? 0 : 1) : place.index;
  // A process may be several members, and may send to itself.
  const std::uint64_t own_key = key + static_cast<std::uint64_t>(member);
  Strand*& recent = recent_strands_[own_key % recent_strands_.size()];
  if (recent != nullptr && recent->key == key && recent->member == member) return *recent;
  const auto [entry, is_new] = strands_.try_emplace(own_key);
  if (is_new) entry->second = {.key = key, .place = place, .is_collective = !is_message, .member = member};
  return *(recent = &entry->second);
}

void DigestScanner::digest(Strand& strand, const format::Call& call, Bytes operands) {
  const std::uint64_t number = call.sequence / kBlockCalls;
  const bool is_in_order = call.sequence == std::exchange(strand.next, call.sequence + 1);
  if (strand.entries.empty() || strand.entries.back().number != number) {
    if (!is_in_order && !strand.entries.empty()) strand.entries.back().block.flags |= Block::kIsUnsettled;
    strand.entries.push_back(
        {number, {.framing = strand.is_collective ? 0 : static_cast<std::uint32_t>(call.digest), .members = 1}});
  }
  Block& block = strand.entries.back().block;
  if (!is_in_order) block.flags |= Block::kIsUnsettled;
  if (is_housekeeping(call.op)) block.flags |= Block::kIsNeeded;
  ++block.calls;
  block.counted += is_housekeeping(call.op) || call.parent != 0 ? 0 : 1;

  const OperandDigest data = digest_operands(ids_, operands);
  std::uint64_t hash = mix(data.hash, static_cast<std::uint32_t>(call.tag));
  if (strand.is_collective) {
    hash = mix(hash, static_cast<std::uint64_t>(call.op) << 56 | static_cast<std::uint64_t>(call.reduction) << 48 |
                         std::uint64_t{call.flags} << 32 | static_cast<std::uint32_t>(call.peer));
  } else {
    block.framing += static_cast<std::uint32_t>(mix(1, static_cast<std::uint32_t>(call.tag)));
  }

  const bool is_framework = library_of(strand.place.api).is_framework;
  const bool is_told_by_line = !is_framework && reads::is_wanted(reads::kFirstCallFromEachLine);
  const bool is_told_by_counts = !data.is_all_shared && reads::is_wanted(reads::kFirstCallOfEachKind);
  if (is_told_by_line || is_told_by_counts) {
    const std::uint64_t kind = (is_told_by_line ? call.site : 0) + (is_told_by_counts ? hash : 0);
    if (!strand.known_calls.contains(kind)) {
      block.flags |= Block::kIsNeeded;
      if (strand.known_calls.size() < kMostKnownCalls) strand.known_calls.insert(kind);
    }
  }
  if (is_framework && strand.is_collective) {
    const bool serves_module = call.position.service != Service::kNone || call.position.phase == Phase::kForward;
    if (serves_module && reads::is_wanted(reads::kCallsForOtherModules)) hash += ids_.name(call.position.module);
    if (call.reduction != Reduction::kNone && reads::is_wanted(reads::kReductionsFromOtherLines))
      hash += ids_.site(call.site);
  }
  block.hash = mix(block.hash, hash);
}

void DigestScanner::add_done(const format::Done& done, Nanoseconds time) {
  OpenCall* call = find_and_index(done.id);
  if (call == nullptr) return;
  Strand& strand = *call->spot.strand;
  const bool was_slow = call->is_on_device
                            ? done.outcome == Outcome::kStarted
                            : done.outcome == Outcome::kCompleted && time >= call->entered + kNoticeableDelay;
  if (was_slow && reads::is_wanted(reads::kSlowCalls) && strand.is_collective && strand.place.size > 1)
    ++strand.entries[call->spot.entry].block.slow;
  // The NCCL calls beneath a c10d call tell of its progress.
  const bool is_handed_on = call->is_on_device && !library_of(strand.place.api).launches_kernels;
  if (done.outcome == Outcome::kStarted || (done.outcome == Outcome::kEnqueued && !is_handed_on)) return;
  if (done.outcome == Outcome::kDetached && !strand.on_device.empty()) return;
  if (done.outcome == Outcome::kRejected || done.outcome == Outcome::kFailed || done.outcome == Outcome::kCancelled) {
    flag(call->spot, Block::kIsUnsettled);
  } else if (done.outcome == Outcome::kCompleted) {
    while (!strand.on_device.empty() && strand.on_device.front().sequence <= call->sequence) {
      if (strand.on_device.front().id != done.id) old_calls_.erase(strand.on_device.front().id);
      strand.on_device.pop_front();
    }
    if (call->is_meeting)
      strand.meetings.push_back(
          {mix(strand.key, call->sequence), static_cast<std::int64_t>(call->entered), static_cast<std::int64_t>(time)});
    if (strand.meetings.size() > kMostMeetings) strand.meetings.pop_front();
  }
  call->id = 0;
  if (!old_calls_.empty()) old_calls_.erase(done.id);
}

DigestScanner::OpenCall* DigestScanner::find_and_index(CallId id) {
  OpenCall* call = find(id);
  if (call != nullptr) index(call->spot);
  index_.has_other_records |= call == nullptr && calls_.is_earlier(id);
  return call;
}

DigestScanner::OpenCall* DigestScanner::find(CallId id) {
  if (OpenCall& slot = recent_calls_[id % recent_calls_.size()]; slot.id == id) return id != 0 ? &slot : nullptr;
  const auto old = old_calls_.find(id);
  return old != old_calls_.end() ? &old->second : nullptr;
}

void DigestScanner::index(const Spot& spot) {
  Strand& strand = *spot.strand;
  const std::uint64_t number = strand.entries[spot.entry].number;
  if (strand.span >= index_.spans.size() || index_.spans[strand.span].series != strand.key) {
    strand.span = index_.spans.size();
    index_.spans.push_back({strand.key, number, number});
  }
  StretchIndex::Span& span = index_.spans[strand.span];
  span.first_block = std::min(span.first_block, number);
  span.last_block = std::max(span.last_block, number);
}

void DigestScanner::flag(const Spot& spot, std::uint8_t flags) {
  if (spot.strand != nullptr) spot.strand->entries[spot.entry].block.flags |= flags;
}

BlockDigests DigestScanner::finish() {
  const auto leave_open = [](const OpenCall& call) {
    flag(call.spot, Block::kIsUnsettled);
    flag(call.parent, Block::kIsUnsettled);
  };
  // For calls on a device, the strand's own list says which are open.
  const auto is_open = [](const OpenCall& call) {
    return call.id != 0 && !(call.is_on_device && library_of(call.spot.strand->place.api).launches_kernels);
  };
  for (const OpenCall& call : recent_calls_) {
    if (is_open(call)) leave_open(call);
  }
  for (const auto& [id, call] : old_calls_) {
    if (is_open(call)) leave_open(call);
  }
  for (const auto& [key, strand] : strands_) std::ranges::for_each(strand.on_device, leave_open);

  BlockDigests digests;
  for (auto& [key, strand] : strands_) {
    Series& series = digests.series[strand.key];
    series.attempt = ids_.attempt();
    series.members = strand.is_collective ? static_cast<std::uint32_t>(strand.place.size) : 2;
    series.is_collective = strand.is_collective;
    series.pauses = strand.pauses;
    for (const auto& [first, end, calls] : strand.loops) {
      if (first >= end) continue;
      series.add_period(calls);
      ++series.repeating[first];
      --series.repeating[end];
    }
    if (!strand.entries.empty()) strand.entries.back().block.flags |= Block::kIsNeeded;
    for (auto& [number, block] : strand.entries) {
      // The fingerprints of a result belong to whichever call came before them.
      if (has_results_ && reads::is_wanted(reads::kCallsWithResults)) block.flags |= Block::kIsNeeded;
      block.blend = mix(block.hash, static_cast<std::uint64_t>(strand.member));
      series.add(number, block);
    }
    if (clock_ && !strand.meetings.empty())
      series.meetings_by_clock[*clock_] = {strand.member, {strand.meetings.begin(), strand.meetings.end()}};
  }
  return digests;
}

}  // namespace oddrank
