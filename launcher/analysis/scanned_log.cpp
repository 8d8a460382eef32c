#include "launcher/analysis/scanned_log.h"

#include "launcher/runs/rank_log.h"

namespace oddrank {

using format::Lane;

ScannedLog::ScannedLog(const LogReader& log, const request::Scan::Log& request)
    : reader_(log.rewound()),
      request_(request),
      ids_(request.attempt, static_cast<int>(log.identity().rank), request.world) {}

BlockDigests ScannedLog::scan() {
  reader_.freeze();
  const LogFile file = reader_.open();
  const LogReader::StretchSink define = [&](const Stretch& stretch) {
    for (const Record& record : Records(stretch.records)) ids_.define(record);
  };
  while (reader_.read_stretch(file, Lane::kDefinitions, define)) {
  }
  reader_.seek(Lane::kDefinitions, {});

  DigestScanner scanner(ids_, request_.cutoff, request_.clock);
  LogReader::Position begin;
  const LogReader::StretchSink add = [&](const Stretch& stretch) {
    const LogReader::Position& end = reader_.position(Lane::kCommunication);
    stretches_.push_back({std::exchange(begin, end), end.next_record, scanner.add(stretch)});
  };
  while (reader_.read_stretch(file, Lane::kCommunication, add)) {
  }
  last_call_ = scanner.last_call();
  return scanner.finish();
}

Parts::Part ScannedLog::next_part(const Plan& plan, bool is_whole, std::size_t bytes) {
  Excerpter& excerpter =
      excerpter_ ? *excerpter_ : excerpter_.emplace(ids_, plan, request_.cutoff, last_call_, is_whole);
  Parts::Part part{.has_more = true};
  const LogFile file = reader_.open();
  const LogReader::StretchSink add = [&](const Stretch& stretch) { excerpter.add(stretch, part.bytes); };
  while (reader_.read_stretch(file, Lane::kDefinitions, add)) {
  }
  // The lanes are read in turns, as when a log is followed live.
  while (part.has_more && part.bytes.size() < bytes) {
    part.has_more = add_communication(file, add);
    part.has_more |= is_whole && reader_.read_stretch(file, Lane::kActivity, add);
  }
  if (part.has_more) return part;
  excerpter.add_totals(part.bytes);
  while (reader_.read_stretch(file, Lane::kLife, add)) {
  }
  part.defect = defect_of(reader_);
  return part;
}

bool ScannedLog::add_communication(const LogFile& file, const LogReader::StretchSink& sink) {
  while (next_stretch_ < stretches_.size() && excerpter_ && !excerpter_->needs(stretches_[next_stretch_].index))
    ++next_stretch_;
  if (next_stretch_ == stretches_.size()) return false;
  const Marked& stretch = stretches_[next_stretch_++];
  // If the ring has overtaken the scan, the reader has gone on from its oldest chunk.
  const std::uint64_t reached = reader_.position(Lane::kCommunication).next_record;
  if (next_stretch_ == 1 || reached < stretch.begin.next_record) reader_.seek(Lane::kCommunication, stretch.begin);
  while (reader_.position(Lane::kCommunication).next_record < stretch.end &&
         reader_.read_stretch(file, Lane::kCommunication, sink)) {
  }
  return next_stretch_ < stretches_.size();
}

}  // namespace oddrank
