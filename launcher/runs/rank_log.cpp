#include "launcher/runs/rank_log.h"

namespace oddrank {

bool RankLog::find_links() {
  constexpr format::Lane kLane = format::Lane::kDefinitions;
  constexpr std::size_t kMostLinks = 4096;
  reader.freeze();
  if (reader.written(kLane) == links_read_up_to.next_record) return false;
  LogReader scanner = reader.rewound();
  scanner.seek(kLane, links_read_up_to);
  const std::size_t known = links.size();
  const LogFile file = scanner.open();
  const LogReader::StretchSink add = [&](const Stretch& stretch) {
    for (const Record& record : Records(stretch.records)) {
      if (record.kind() == format::Kind::kMembership && links.size() < kMostLinks)
        links.emplace_back(record.body<format::Membership>().key, record.body<format::Membership>().index);
    }
  };
  while (scanner.read_stretch(file, kLane, add)) {
  }
  links_read_up_to = scanner.position(kLane);
  return links.size() != known;
}

}  // namespace oddrank
