#include "aggregator/digests/clock_alignment.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace oddrank {
namespace {

// Clocks drift by some microseconds each second.
constexpr std::int64_t kWindow = 2 * kSecond;
constexpr std::int64_t kTimePerDrift = 1000;  // anything steeper is noise

// What the meetings in a stretch of time allow the offset to be.
struct Bounds {
  std::int64_t first_time;
  std::int64_t last_time;
  std::int64_t least = std::numeric_limits<std::int64_t>::min();
  std::int64_t most = std::numeric_limits<std::int64_t>::max();

  std::vector<std::int64_t> lags;  // how much later the reference left each meeting

  [[nodiscard]] std::int64_t width() const { return std::abs(most - least); }

  // Members leave at about one moment. The middle of the bounds would be off by half of any wait.
  std::int64_t estimate() {
    const auto median = lags.begin() + std::ssize(lags) / 2;
    std::ranges::nth_element(lags, median);
    return least <= most ? std::clamp(*median, least, most) : std::midpoint(least, most);
  }
};

}  // namespace

bool ClockOffset::fit(const std::vector<Meeting>& meetings,
                      const std::unordered_map<std::uint64_t, Meeting>& reference) {
  std::vector<Bounds> windows;
  for (const Meeting& own : meetings) {
    const auto other = reference.find(own.key);
    if (other == reference.end()) continue;
    if (windows.empty() || own.left - windows.back().first_time > kWindow) windows.push_back({own.left, own.left});
    Bounds& window = windows.back();
    window.last_time = own.left;
    window.least = std::max(window.least, other->second.entered - own.left);
    window.most = std::min(window.most, other->second.left - own.entered);
    window.lags.push_back(other->second.left - own.left);
  }
  if (windows.empty()) return false;
  // Where somebody was always kept waiting, the bounds say little.
  const std::int64_t widest =
      4 * std::ranges::min_element(windows, {}, &Bounds::width)->width() + std::int64_t{kMillisecond} / 10;
  points_.clear();
  for (Bounds& window : windows) {
    const Point point{std::midpoint(window.first_time, window.last_time), window.estimate()};
    const bool is_plausible = points_.empty() || std::abs(point.offset - points_.back().offset) <
                                                     (point.time - points_.back().time) / kTimePerDrift;
    if (window.width() > widest || !is_plausible) continue;
    points_.push_back(point);
    uncertainty_ = std::max({uncertainty_, static_cast<Nanoseconds>(std::abs(point.offset - window.least)),
                             static_cast<Nanoseconds>(std::abs(window.most - point.offset))});
  }
  return true;
}

std::int64_t ClockOffset::apply(std::int64_t time) const {
  const auto next = std::ranges::upper_bound(points_, time, {}, &Point::time);
  if (next == points_.begin()) return time + next->offset;
  const Point& last = *std::prev(next);
  if (next == points_.end()) return time + last.offset;
  const double share = static_cast<double>(time - last.time) / static_cast<double>(next->time - last.time);
  return time + last.offset + static_cast<std::int64_t>(share * static_cast<double>(next->offset - last.offset));
}

std::vector<std::size_t> align_clocks(std::vector<ClockOffset>& clocks, std::size_t known,
                                      const std::function<std::vector<Meeting>(std::size_t)>& meetings_of) {
  constexpr std::size_t kMostMeetings = 1 << 22;
  if (known == clocks.size()) return {};
  std::vector<std::size_t> loose(clocks.size());
  std::iota(loose.begin(), loose.end(), 0);
  std::unordered_map<std::uint64_t, Meeting> reference;
  const auto place = [&](std::size_t clock) {
    std::vector<Meeting> meetings = meetings_of(clock);
    // The times in a damaged log could overflow the sums below.
    std::erase_if(meetings, [](const Meeting& own) { return (own.entered | own.left) >> 58 != 0; });
    std::ranges::sort(meetings, {}, &Meeting::left);
    if (clock >= known && !clocks[clock].fit(meetings, reference)) return false;
    // The first clock to be aligned sets a meeting's times, so that errors do not add up. All its ranks contribute.
    std::unordered_map<std::uint64_t, Meeting> fresh;
    for (const Meeting& own : meetings) {
      const Meeting aligned{own.key, clocks[clock].apply(own.entered), clocks[clock].apply(own.left)};
      Meeting& common = fresh.try_emplace(own.key, aligned).first->second;
      common = {own.key, std::max(common.entered, aligned.entered), std::min(common.left, aligned.left)};
    }
    if (reference.size() < kMostMeetings) reference.merge(fresh);
    return true;
  };
  while (std::erase_if(loose, place) != 0) {
  }
  return loose;
}

}  // namespace oddrank
