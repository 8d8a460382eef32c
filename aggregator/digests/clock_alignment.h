// Brings the clocks of a job's hosts onto one line, by the collectives that they took part in.
#pragma once

#include <functional>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "tracer/log/vocabulary.h"

namespace oddrank {

// A collective that no member leaves before the last has entered, so that all are inside it at some moment.
struct Meeting {
  std::uint64_t key;
  std::int64_t entered;
  std::int64_t left;

  auto fields() { return std::tie(key, entered, left); }
};

// What to add to a host's times. It follows drift, in straight lines between the moments where it is known.
class ClockOffset {
 public:
  explicit ClockOffset(std::int64_t constant = 0) : points_{{0, constant}} {}

  // Fits the offset to the meetings that the host shares with the aligned `reference`. False if it shares none.
  bool fit(const std::vector<Meeting>& meetings, const std::unordered_map<std::uint64_t, Meeting>& reference);

  [[nodiscard]] std::int64_t apply(std::int64_t time) const;
  [[nodiscard]] std::int64_t latest() const { return points_.back().offset; }
  // The largest error of the offset at the moments where it is known.
  [[nodiscard]] Nanoseconds uncertainty() const { return uncertainty_; }

 private:
  struct Point {
    std::int64_t time;
    std::int64_t offset;
  };

  std::vector<Point> points_;
  Nanoseconds uncertainty_ = 0;
};

// The first `known` clocks are right already. Fits each other clock to those, directly or through clocks that it has
// fitted. Returns the clocks that share no meeting with any of these, and so keep their offsets.
std::vector<std::size_t> align_clocks(std::vector<ClockOffset>& clocks, std::size_t known,
                                      const std::function<std::vector<Meeting>(std::size_t)>& meetings_of);

}  // namespace oddrank
