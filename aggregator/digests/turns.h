// Describes turns of a loop that do the same each time, so that a scan can pass over any number of them at once.
#pragma once

#include <optional>
#include <vector>

#include "aggregator/digests/id_hashes.h"

namespace oddrank {

// The series that a call belongs to. Nothing for a call that has no number, such as a wildcard receive.
std::optional<std::uint64_t> series_of(const IdHashes::GroupPlace& place, const format::Call& call);

struct Turns {
  // No call of such a loop stays open for this many turns.
  static constexpr std::uint64_t kLongestCall = 3;

  // The loop's calls in one series.
  struct Part {
    std::uint64_t series;
    format::Call first;
    std::uint64_t calls;  // in each turn
  };

  // Examines the first two of `count` turns. Returns nothing unless they make the same numbered calls on the host, and
  // finish each soon.
  static std::optional<Turns> find(const IdHashes& ids, Bytes first, Bytes second, std::uint64_t count);

  std::vector<Part> parts;
  std::uint64_t count = 0;
  std::uint64_t records = 0;  // in each turn
  std::uint64_t calls = 0;    // likewise
};

}  // namespace oddrank
