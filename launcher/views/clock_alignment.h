// Brings the clocks of a job's hosts onto one line, by the collectives that they took part in.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "tracer/log/vocabulary.h"

namespace oddrank {

// No member of such a collective leaves before the last has entered, so all are inside it at some moment.
struct Meeting {
  std::uint64_t key;
  std::int64_t entered;
  std::int64_t left;
};

// What to add to a host's times. It follows drift, in straight lines between the moments where it is known.
class ClockOffset {
 public:
  explicit ClockOffset(std::int64_t constant = 0) : anchors_{{0, constant}} {}

  // From the meetings that the host shares with `reference`, whose times are aligned. False if there are none.
  bool fit(const std::vector<Meeting>& meetings, const std::unordered_map<std::uint64_t, Meeting>& reference);

  [[nodiscard]] std::int64_t apply(std::int64_t time) const;
  // How far it may be out, at worst, where it is known.
  [[nodiscard]] Nanoseconds uncertainty() const { return uncertainty_; }

 private:
  struct Anchor {
    std::int64_t time;
    std::int64_t offset;
  };

  std::vector<Anchor> anchors_;
  Nanoseconds uncertainty_ = 0;
};

// Fits each clock to the first, directly or through others. Returns those that share no meeting with these, and so
// keep their offsets.
std::vector<std::size_t> align_clocks(std::vector<ClockOffset>& clocks,
                                      const std::function<std::vector<Meeting>(std::size_t)>& meetings_of);

}  // namespace oddrank
