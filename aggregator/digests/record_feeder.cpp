#include "aggregator/digests/record_feeder.h"

namespace oddrank {

Bytes RecordFeeder::add_excerpt(const Target& target, Bytes records, std::size_t most_calls) {
  for (const Record& record : Records(records)) {
    if (record.kind() == format::Kind::kCall && most_calls-- == 0) {
      return records.subspan(static_cast<std::size_t>(record.bytes.data() - records.data()));
    }
    if (record.kind() == excerpt::Heading::kKind) {
      lane_ = static_cast<format::Lane>(record.body<excerpt::Heading>().lane % format::kLanesInUse);
      add_gap(target, record.body<excerpt::Heading>().lost);
    } else if (record.kind() == excerpt::Scopes::kKind) {
      target.job.count_scopes(record.body<excerpt::Scopes>().operators, record.body<excerpt::Scopes>().steps != 0);
    } else if (record.kind() == excerpt::Repeat::kKind) {
      repeats_ = record.body<excerpt::Repeat>().count;
    } else {
      add_record(target, record);
    }
  }
  return {};
}

void RecordFeeder::add_gap(const Target& target, std::uint64_t lost) const {
  std::optional<Event> gap = LogReader::gap_in({lane_, {}, lost});
  if (gap && read_up_to_ <= target.cutoff) target.job.add(target.rank, std::move(*gap));
}

void RecordFeeder::add_record(const Target& target, const Record& record) {
  const std::uint64_t repeats = std::exchange(repeats_, 1);
  std::optional<Event> event = target.reader.decode(lane_, record);
  if (!event) return;
  if (record.kind() == format::Kind::kCall && event->time != 0) read_up_to_ = event->time;
  if ((event->time != 0 ? event->time : read_up_to_) > target.cutoff) return;
  if (repeats == 1) return target.job.add(target.rank, std::move(*event));
  target.job.add_repeated(target.rank, *event, repeats);
}

}  // namespace oddrank
