#include "aggregator/matching/crossings.h"

#include <algorithm>

#include "aggregator/matching/majority.h"

namespace oddrank {

void Crossings::add(const Calls& calls, bool do_fit) {
  constexpr std::size_t kMaxEntries = 32;
  constexpr std::size_t kFollowed = 8;
  const Call& first = *calls.front();
  // Rooted calls and barriers come from different places by design, and in MPI all do.
  if (!first.library().is_framework || is_housekeeping(first.op) || calls.size() < 2) return;
  for (Mismatch& earlier : entries_) {
    if (earlier.after.size() < kFollowed) earlier.after.push_back(calls);
  }
  const bool is_one_operation = std::ranges::count(calls, first.op, &Call::op) == std::ssize(calls);
  if (!is_one_operation || is_rooted(first.op) || first.op == Op::kBarrier || first.op == Op::kMonitoredBarrier) return;

  std::optional<Difference> difference;
  if (std::ranges::all_of(calls, [](const CallPtr& call) { return served_by(*call) != nullptr; })) {
    difference = partition_calls(calls, Aspect::kModule,
                                 [](const Call& one, const Call& other) { return one.module == other.module; });
    if (!difference) agreed_modules_.insert(first.module);
  }
  if (!difference && do_fit && first.reduces()) {
    difference = partition_calls(calls, Aspect::kSite,
                                 [](const Call& one, const Call& other) { return one.site == other.site; });
    has_agreed_on_a_line_ |= !difference;
  }
  if (!difference) return;
  Mismatch crossing{std::move(*difference)};
  const auto places = [](const Mismatch& entry) {
    return std::tuple(entry.odd_call().site, entry.usual_call().site, entry.odd_call().module,
                      entry.usual_call().module);
  };
  const auto known = std::ranges::find(entries_, places(crossing), places);
  if (known != entries_.end()) {
    ++known->repeats;
  } else if (entries_.size() < kMaxEntries) {
    entries_.push_back(std::move(crossing));
  }
}

}  // namespace oddrank
