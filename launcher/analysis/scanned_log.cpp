#include "launcher/analysis/scanned_log.h"

#include "aggregator/matching/delays.h"
#include "launcher/runs/rank_log.h"

namespace oddrank {
namespace {

using format::Lane;

constexpr std::array kLanes{Lane::kDefinitions, Lane::kCommunication, Lane::kLife, Lane::kActivity};
constexpr std::uint64_t kShortestPass = 2048;

}  // namespace

ScannedLog::ScannedLog(const LogReader& log, const request::Scan::Log& request, std::shared_ptr<Bookmark> bookmark)
    : reader_(log.rewound()),
      from_(request.from),
      cutoff_(request.cutoff),
      clock_(request.clock),
      bookmark_(std::move(bookmark)) {
  std::optional<IdHashes>& ids = bookmark_->ids;
  if (ids && ids->attempt() == request.attempt && ids->world() == request.world) return;
  ids.emplace(request.attempt, static_cast<int>(log.identity().rank), request.world);
  bookmark_->ids_end = {};
}

void ScannedLog::go_to_start(const LogFile& file) {
  if (start_) return;
  start_.emplace();
  for (const Lane lane : kLanes) {
    const auto slot = static_cast<std::size_t>(lane);
    if (bookmark_->positions[slot].next_record <= from_.in(lane)) reader_.seek(lane, bookmark_->positions[slot]);
    reader_.skip_to(file, lane, std::min(from_.in(lane), reader_.written(lane)));
    start_->records[slot] = reader_.position(lane).next_record;
  }
}

void ScannedLog::learn_ids(const LogFile& file) {
  const LogReader::Position start = reader_.position(Lane::kDefinitions);
  reader_.seek(Lane::kDefinitions, bookmark_->ids_end);
  const LogReader::StretchSink define = [&](const Stretch& stretch) {
    for (const Record& record : Records(stretch.records)) bookmark_->ids->define(record);
  };
  while (reader_.read_stretch(file, Lane::kDefinitions, define)) {
  }
  bookmark_->ids_end = reader_.position(Lane::kDefinitions);
  reader_.seek(Lane::kDefinitions, start);
}

BlockDigests ScannedLog::scan() {
  const LogFile file = reader_.open();
  go_to_start(file);
  learn_ids(file);
  DigestScanner scanner(*bookmark_->ids, cutoff_, clock_);
  const LogReader::Position start = reader_.position(Lane::kCommunication);
  LogReader::Position begin;
  const LogReader::StretchSink add = [&](const Stretch& stretch) {
    const LogReader::Position& end = reader_.position(Lane::kCommunication);
    stretches_.push_back({std::exchange(begin, end), end.next_record, scanner.add(stretch)});
  };
  for (bool has_more = true; has_more;) {
    begin = reader_.position(Lane::kCommunication);
    has_more = reader_.read_stretch(file, Lane::kCommunication, add);
    if (const std::shared_ptr<const Loop> loop = has_more ? reader_.current_loop() : nullptr) {
      spelt_out_ += next_record() - stretches_.back().begin.next_record;
      pass_loop(file, *loop, scanner);
    }
  }
  bookmark_->positions[static_cast<std::size_t>(Lane::kCommunication)] = reader_.position(Lane::kCommunication);
  reader_.seek(Lane::kCommunication, start);
  is_scanned_ = true;
  spelt_out_ = 0;
  calls_ = scanner.calls();
  return scanner.finish();
}

// The last turns are left to be scanned, since their calls may never have finished. So are the first few pauses.
void ScannedLog::pass_loop(const LogFile& file, const Loop& loop, DigestScanner& scanner) {
  constexpr std::size_t kMostPausesRead = 8;
  const LogReader::Position begin = reader_.position(Lane::kCommunication);
  const std::uint64_t from = begin.next_record;
  const std::uint64_t period = loop.period();
  std::uint64_t end = std::min({loop.end(), reader_.written(Lane::kCommunication), loop.end_at(cutoff_)});
  if (end < from + kShortestPass + (Turns::kLongestCall + 3) * period) return;
  const std::uint64_t last = end -= (Turns::kLongestCall + 1) * period;
  std::optional<Turns> turns = Turns::find(*bookmark_->ids, bytes_in(loop.expand(from, from + period)),
                                           bytes_in(loop.expand(from + period, from + 2 * period)), 0);
  if (!turns && spelt_out_ < kMostSpeltOut) return;
  std::vector<std::uint64_t> pauses =
      turns ? loop.after_pauses(from, last, kNoticeableDelay) : std::vector<std::uint64_t>();
  if (!pauses.empty() && pauses_read_ < kMostPausesRead) {
    ++pauses_read_;
    end = pauses.front() - std::min(pauses.front() - from, (Turns::kLongestCall + 1) * period);
    pauses.clear();
  }
  if (turns) {
    turns->count = (end - from) / period;
    end = from + turns->count * period;
    if (end == from) return;
    scanner.pass_over(*turns, pauses.size());
  }
  stretches_.push_back({begin, end, {}, turns ? std::make_unique<Turns>(std::move(*turns)) : nullptr, !turns});
  reader_.skip_to(file, Lane::kCommunication, end);
}

Parts::Part ScannedLog::next_part(const Plan& plan, bool is_whole, std::size_t bytes) {
  const bool is_first = !excerpter_;
  if (is_first) excerpter_ = std::make_unique<Excerpter>(*bookmark_->ids, plan, cutoff_, calls_, is_whole);
  Parts::Part part{.has_more = true};
  const LogFile file = reader_.open();
  go_to_start(file);
  const LogReader::StretchSink add = [&](const Stretch& stretch) { excerpter_->add(stretch, part.bytes); };
  while (reader_.read_stretch(file, Lane::kDefinitions, add)) {
  }
  for (const Lane lane : kLanes) {
    if (is_first && start_->in(lane) > from_.in(lane)) add({lane, {}, start_->in(lane)-from_.in(lane)});
  }
  // The lanes are read in turns, so that their events stay near each other in time.
  while (part.has_more && part.bytes.size() < bytes) {
    part.has_more = is_scanned_ ? add_communication(file, add) : reader_.read_stretch(file, Lane::kCommunication, add);
    part.has_more |= is_whole && reader_.read_stretch(file, Lane::kActivity, add);
  }
  if (part.has_more) return part;
  excerpter_->add_totals(part.bytes);
  while (reader_.read_stretch(file, Lane::kLife, add)) {
  }
  for (const Lane lane : kLanes) {
    if (lane != Lane::kCommunication || !is_scanned_)
      bookmark_->positions[static_cast<std::size_t>(lane)] = reader_.position(lane);
  }
  part.defect = defect_of(reader_);
  return part;
}

bool ScannedLog::add_communication(const LogFile& file, const LogReader::StretchSink& sink) {
  const auto is_needed = [&](const Marked& marked) {
    return marked.turns || marked.is_dropped || excerpter_->needs(marked.index);
  };
  while (next_stretch_ < stretches_.size() && !is_needed(stretches_[next_stretch_])) ++next_stretch_;
  if (next_stretch_ == stretches_.size()) return false;
  const Marked& marked = stretches_[next_stretch_];
  // If the ring has overtaken the scan, the reader has gone on from its oldest chunk.
  if (next_record() < marked.begin.next_record) reader_.seek(Lane::kCommunication, marked.begin);
  if (next_record() < marked.end && marked.is_dropped) {
    drop_up_to(file, marked.end, sink);
  } else if (next_record() < marked.end) {
    marked.turns ? add_turns(file, marked, sink) : void(reader_.read_stretch(file, Lane::kCommunication, sink));
  }
  if (next_record() >= std::min(marked.end, reader_.written(Lane::kCommunication))) ++next_stretch_;
  return next_stretch_ < stretches_.size();
}

void ScannedLog::add_turns(const LogFile& file, const Marked& marked, const LogReader::StretchSink& sink) {
  const Turns& turns = *marked.turns;
  const std::uint64_t before = next_record();
  const std::uint64_t turn = (before - marked.begin.next_record) / turns.records;
  // The reader may be in the midst of a turn, which the count then has to cover too.
  if (const std::uint64_t needless = excerpter_->count_needless(turns, turn); needless > 1) {
    const std::uint64_t goal = before + (needless - 1) * turns.records;
    reader_.skip_to(file, Lane::kCommunication, goal);
    if (next_record() > goal) sink({Lane::kCommunication, {}, next_record() - before});
    return;
  }
  if (spelt_out_ >= kMostSpeltOut) return drop_up_to(file, marked.end, sink);
  reader_.read_stretch(file, Lane::kCommunication, sink);
  spelt_out_ += next_record() - before;
}

void ScannedLog::drop_up_to(const LogFile& file, std::uint64_t record, const LogReader::StretchSink& sink) {
  const std::uint64_t before = next_record();
  reader_.skip_to(file, Lane::kCommunication, record);
  sink({Lane::kCommunication, {}, next_record() - before});
}

}  // namespace oddrank
