#include "aggregator/operators/sequence_alignment.h"

#include <algorithm>
#include <unordered_map>

#include "tracer/log/vocabulary.h"

namespace oddrank {
namespace {

// How far ahead the two are searched for a place to meet again, and how long they must agree there.
constexpr std::size_t kSearchedAhead = 4096;
constexpr std::size_t kAgreeingRun = 3;

using Keys = std::span<const std::uint64_t>;

std::uint64_t run_key(Keys keys, std::size_t start, std::size_t length) {
  std::uint64_t run = 0;
  for (const std::uint64_t key : keys.subspan(start, std::min(length, keys.size() - start))) run = mix(run, key);
  return run;
}

// The fewest items to pass over in each.
std::array<std::size_t, 2> find_meeting(Keys one, Keys other, std::size_t run) {
  const auto run_at = [&](Keys keys, std::size_t start) { return run_key(keys, start, run); };
  std::array<std::unordered_map<std::uint64_t, std::size_t>, 2> seen;
  for (std::size_t distance = 0; distance <= kSearchedAhead; ++distance) {
    if (distance <= one.size()) seen[0].try_emplace(run_at(one, distance), distance);
    if (distance <= other.size()) seen[1].try_emplace(run_at(other, distance), distance);
    const auto in_other = distance <= one.size() ? seen[1].find(run_at(one, distance)) : seen[1].end();
    const auto in_one = distance <= other.size() ? seen[0].find(run_at(other, distance)) : seen[0].end();
    if (in_other != seen[1].end() && (in_one == seen[0].end() || in_other->second <= in_one->second))
      return {distance, in_other->second};
    if (in_one != seen[0].end()) return {in_one->second, distance};
  }
  return {one.size(), other.size()};
}

}  // namespace

std::vector<Detour> find_detours(Keys one, Keys other) {
  std::vector<Detour> detours;
  for (std::array<std::size_t, 2> at{}; at[0] < one.size() || at[1] < other.size();) {
    const bool agree = at[0] < one.size() && at[1] < other.size() && one[at[0]] == other[at[1]];
    const std::array rest{one.size() - at[0], other.size() - at[1]};
    auto passed = agree ? std::array<std::size_t, 2>{1, 1} : rest;
    // Near the end there is no room for a long run.
    for (std::size_t run = kAgreeingRun; !agree && passed == rest && run > 0; --run)
      passed = find_meeting(one.subspan(at[0]), other.subspan(at[1]), run);
    if (!agree) detours.push_back({at, passed});
    at = {at[0] + passed[0], at[1] + passed[1]};
  }
  return detours;
}

}  // namespace oddrank
