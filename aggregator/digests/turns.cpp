#include "aggregator/digests/turns.h"

#include <algorithm>
#include <tuple>

namespace oddrank {
namespace {

bool is_repeated(const Record& call, const Record& next_turn) {
  const auto one = call.body<format::Call>();
  auto other = next_turn.body<format::Call>();
  std::tie(other.sequence, other.digest, other.id, other.position.step) =
      std::tie(one.sequence, one.digest, one.id, one.position.step);
  return std::memcmp(&one, &other, sizeof one) == 0 &&
         std::ranges::equal(call.tail<format::Call>(), next_turn.tail<format::Call>());
}

bool add_call(const IdHashes& ids, const format::Call& call, Turns& turns) {
  const std::optional<std::uint64_t> series = series_of(ids.place(call.group), call);
  if (!series || call.parent != 0 || is_housekeeping(call.op) || (call.flags & call_flags::kOnDevice) != 0)
    return false;
  // A process that sends to itself has two parts in one series.
  const auto part = std::ranges::find_if(turns.parts, [&](const Turns::Part& known) {
    return known.series == *series && is_send(known.first.op) == is_send(call.op);
  });
  ++(part != turns.parts.end() ? *part : turns.parts.emplace_back(Turns::Part{*series, call, 0})).calls;
  ++turns.calls;
  return true;
}

}  // namespace

std::optional<std::uint64_t> series_of(const IdHashes::GroupPlace& place, const format::Call& call) {
  if (place.size == 0 || static_cast<std::size_t>(call.op) >= kOpTraits.size() || is_leaving(call.op))
    return std::nullopt;
  if (is_collective(call.op)) return place.key;
  if (call.peer < 0 || (call.flags & call_flags::kUnnumbered) != 0 || call.op == Op::kProbe ||
      call.op == Op::kMatchedReceive)
    return std::nullopt;
  const auto own = static_cast<std::uint64_t>(place.index);
  const auto peer = static_cast<std::uint64_t>(call.peer);
  return mix(place.key, is_send(call.op) ? own << 32 | peer : peer << 32 | own);
}

std::optional<Turns> Turns::find(const IdHashes& ids, Bytes first, Bytes second, std::uint64_t count) {
  Turns turns{.count = count};
  std::vector<std::pair<CallId, CallId>> ended;  // in the first turn, and in the second
  CallId last_call = 0;
  Records next_turn(second);
  for (const Record& record : Records(first)) {
    const Record again = *next_turn;
    ++next_turn;
    ++turns.records;
    if (record.kind() == format::Kind::kCall) {
      last_call = record.body<format::Call>().id;
      if (!is_repeated(record, again) || !add_call(ids, record.body<format::Call>(), turns)) return std::nullopt;
    } else if (record.kind() == format::Kind::kDone) {
      const Outcome outcome = record.body<format::Done>().outcome;
      const bool ends = outcome == Outcome::kCompleted || outcome == Outcome::kDetached;
      if (outcome != again.body<format::Done>().outcome || (!ends && outcome != Outcome::kEnqueued))
        return std::nullopt;
      if (ends) ended.emplace_back(record.body<format::Done>().id, again.body<format::Done>().id);
    } else if (record.kind() != format::Kind::kWait && record.kind() != format::Kind::kResume) {
      return std::nullopt;
    }
  }
  const auto is_prompt = [&](const std::pair<CallId, CallId>& id) {
    return id.second - id.first == turns.calls && last_call - id.first < (kLongestCall - 1) * turns.calls;
  };
  if (turns.calls == 0 || ended.size() != turns.calls || !std::ranges::all_of(ended, is_prompt)) return std::nullopt;
  return turns;
}

}  // namespace oddrank
