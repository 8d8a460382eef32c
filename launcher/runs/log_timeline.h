// Gives one log's events in the order of their times, across its lanes. Definitions come first.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "tracer/reader/reader.h"

namespace oddrank {

class LogTimeline {
 public:
  explicit LogTimeline(LogReader unread);

  std::optional<Event> next();
  [[nodiscard]] const LogReader& reader() const { return reader_; }

 private:
  struct Ring {
    format::Lane lane;
    std::deque<Event> events;
    bool has_more = true;
  };

  LogReader reader_;
  std::deque<Event> definitions_;
  // Events that are not in order within their lanes. They are few enough to hold.
  std::multimap<Nanoseconds, Event> rare_;
  std::array<Ring, 2> rings_{{{format::Lane::kCommunication}, {format::Lane::kActivity}}};
};

// Calls `visit` for each event in one lane of a log that has not been read yet.
void scan_lane(LogReader unread, format::Lane lane, const LogReader::Sink& visit);

}  // namespace oddrank
