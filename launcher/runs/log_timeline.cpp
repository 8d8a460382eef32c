#include "launcher/runs/log_timeline.h"

namespace oddrank {

LogTimeline::LogTimeline(LogReader unread) : reader_(std::move(unread)) {
  const auto keep = [&](Event&& event) {
    const bool is_timed =
        std::holds_alternative<event::Life>(event.body) || std::holds_alternative<event::Identity>(event.body) ||
        std::holds_alternative<event::Note>(event.body) || std::holds_alternative<event::MemoryUse>(event.body);
    const Nanoseconds time = event.time;
    is_timed ? void(rare_.emplace(time, std::move(event))) : definitions_.push_back(std::move(event));
  };
  for (const format::Lane lane : {format::Lane::kDefinitions, format::Lane::kLife}) {
    while (reader_.read_some(lane, keep)) {
    }
  }
}

std::optional<Event> LogTimeline::next() {
  std::deque<Event>* earliest = nullptr;
  for (Ring& ring : rings_) {
    while (ring.events.empty() && ring.has_more) {
      ring.has_more = reader_.read_some(ring.lane, [&](Event&& event) { ring.events.push_back(std::move(event)); });
      // A log that is still being written may have defined more since.
      while (reader_.read_some(format::Lane::kDefinitions,
                               [&](Event&& event) { definitions_.push_back(std::move(event)); })) {
      }
    }
    if (!ring.events.empty() && (earliest == nullptr || ring.events.front().time < earliest->front().time))
      earliest = &ring.events;
  }
  if (!definitions_.empty()) {
    earliest = &definitions_;
  } else if (!rare_.empty() && (earliest == nullptr || rare_.begin()->first <= earliest->front().time)) {
    return std::move(rare_.extract(rare_.begin()).mapped());
  }
  if (earliest == nullptr) return std::nullopt;
  Event event = std::move(earliest->front());
  earliest->pop_front();
  return event;
}

void scan_lane(LogReader unread, format::Lane lane, const LogReader::Sink& visit) {
  while (unread.read_some(lane, visit)) {
  }
}

}  // namespace oddrank
