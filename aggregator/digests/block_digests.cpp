#include "aggregator/digests/block_digests.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

namespace oddrank {
namespace {

// Checks recognise a skipped or repeated call by the 256 before it, and by the few after it.
constexpr std::size_t kBlocksBeforeDifference = 256 / kBlockCalls;
// Beyond this many differences in one series, the first of each kind has been seen with its surroundings.
constexpr std::size_t kDifferencesInContext = 32;

class Planner {
 public:
  explicit Planner(const Series& series) : series_(series) {}

  std::vector<bool> needed_in(const std::vector<Block>& blocks) {
    std::vector<bool> needed(blocks.size());
    const auto need = [&](std::size_t index, std::size_t before, std::size_t after) {
      std::fill(needed.begin() + static_cast<std::ptrdiff_t>(index - std::min(index, before)),
                needed.begin() + static_cast<std::ptrdiff_t>(std::min(index + after + 1, needed.size())), true);
    };
    for (std::size_t index = 0; index < blocks.size(); ++index) {
      const Block& block = blocks[index];
      const bool is_settled = block.members == series_.members && (block.flags & Block::kIsUnsettled) == 0;
      const bool differs = (block.flags & Block::kDiffers) != 0;
      // Members may differ by design, as the root of a gather does. So each distinct difference is read only once.
      if (differs && (!is_settled || seen_.insert(block.blend).second)) {
        need(index, ++differences_ <= kDifferencesInContext ? kBlocksBeforeDifference : 0, 1);
      } else if (!is_settled) {
        need(index, 1, 0);
      } else if ((block.flags & Block::kIsNeeded) != 0) {
        need(index, 0, 0);
      }
    }
    return needed;
  }

 private:
  const Series& series_;
  std::unordered_set<std::uint64_t> seen_;
  std::size_t differences_ = 0;
};

// Takes an even sample of the blocks in which members waited, for the search for a straggler.
class SlowSample {
 public:
  SlowSample(const Series& series, std::size_t size) {
    std::size_t slow = 0;
    for (const auto& [first, blocks] : series.runs)
      slow += blocks.size() - static_cast<std::size_t>(std::ranges::count(blocks, 0, &Block::slow));
    stride_ = slow / std::max<std::size_t>(size, 1) + 1;
  }
  bool takes(const Block& block) { return block.slow != 0 && ++seen_ % stride_ == 0; }

 private:
  std::size_t stride_;
  std::size_t seen_ = 0;
};

using Range = std::pair<std::uint64_t, std::uint64_t>;

// Where all members are in loops, the calls of one common period are read, and the rest can only repeat them. Whole
// periods are left out, so that messages on both sides of the omission still pair up.
std::vector<Range> repeated_ranges(const Series& series) {
  std::vector<Range> ranges;
  const std::uint64_t period = series.period / std::gcd(series.period, kBlockCalls);
  std::int64_t members = 0;
  for (auto change = series.repeating.begin(); period != 0 && change != series.repeating.end(); ++change) {
    members += change->second;
    if (members != series.members || std::next(change) == series.repeating.end()) continue;
    const std::uint64_t first = change->first + series.period / kBlockCalls + 1;
    const std::uint64_t end = std::next(change)->first - std::min(std::next(change)->first, kBlocksBeforeDifference);
    if (first + period <= end) ranges.emplace_back(first, first + (end - first) / period * period);
  }
  return ranges;
}

Plan::Ranges plan_series(const Series& series, std::size_t slow_blocks, Omissions& omitted) {
  std::uint64_t& calls = series.is_collective ? omitted.calls.collectives : omitted.calls.messages;
  std::vector<Range> ranges = repeated_ranges(series);
  for (const auto& [first, end] : ranges) calls += (end - first) * kBlockCalls;
  omitted.slow_unread += series.pauses;
  Planner planner(series);
  SlowSample sample(series, slow_blocks);
  for (const auto& [first, blocks] : series.runs) {
    const std::vector<bool> needed = planner.needed_in(blocks);
    for (std::size_t index = 0; index < blocks.size(); ++index) {
      const bool is_read = sample.takes(blocks[index]) || needed[index];
      (is_read ? omitted.slow_read : omitted.slow_unread) += blocks[index].slow;
      if (is_read) continue;
      calls += blocks[index].counted;
      if (ranges.empty() || ranges.back().second != first + index) ranges.emplace_back(first + index, first + index);
      ++ranges.back().second;
    }
  }
  std::ranges::sort(ranges);
  Plan::Ranges ends;
  for (const auto& [first, end] : ranges) {
    if (ends.empty() || ends.back() < first) ends.insert(ends.end(), 2, first);
    ends.back() = std::max(ends.back(), end);
  }
  return ends;
}

}  // namespace

void Block::merge(const Block& other) {
  if (members == 0) {
    *this = other;
    return;
  }
  // Of blocks of unequal length only the longest are compared, which no order of merging changes.
  const std::uint8_t differs = other.calls > calls   ? other.flags
                               : other.calls < calls ? flags
                               : other.hash != hash  ? kDiffers
                                                     : flags | other.flags;
  flags = static_cast<std::uint8_t>(((flags | other.flags) & ~kDiffers) | (differs & kDiffers));
  if (other.calls != calls || other.framing != framing) flags |= kIsUnsettled;
  if (other.calls > calls) std::tie(hash, calls) = std::tie(other.hash, other.calls);
  blend += other.blend;
  members += other.members;
  counted = std::min(counted, other.counted);
  slow = std::max(slow, other.slow);
}

void Series::add(std::uint64_t number, const Block& block) {
  auto run = runs.upper_bound(number);
  const bool extends_one = run != runs.begin() && number - std::prev(run)->first <= std::prev(run)->second.size();
  run = extends_one ? std::prev(run) : runs.emplace_hint(run, number, std::vector<Block>());
  std::vector<Block>& blocks = run->second;
  if (number - run->first < blocks.size()) return blocks[number - run->first].merge(block);
  blocks.push_back(block);
  if (const auto next = runs.extract(number + 1))
    blocks.insert(blocks.end(), next.mapped().begin(), next.mapped().end());
}

void Series::add_period(std::uint64_t calls) {
  constexpr std::uint64_t kLongestPeriod = 1U << 20;
  period = std::max(period, calls) <= kLongestPeriod ? std::lcm(period, calls) : 0;
}

void BlockDigests::merge(BlockDigests&& other) {
  series.merge(other.series);
  for (auto& [key, theirs] : other.series) {
    Series& own = series.at(key);
    own.members = std::max(own.members, theirs.members);
    own.add_period(theirs.period);
    own.pauses = std::max(own.pauses, theirs.pauses);
    for (const auto& [block, change] : theirs.repeating) own.repeating[block] += change;
    for (const auto& [first, blocks] : theirs.runs) {
      for (std::uint64_t number = first; const Block& block : blocks) own.add(number++, block);
    }
    for (auto& [clock, one] : theirs.meetings_by_clock) {
      const auto [known, is_new] = own.meetings_by_clock.try_emplace(clock);
      if (is_new || one.member < known->second.member) known->second = std::move(one);
    }
  }
}

bool Plan::covers(const Ranges& ranges, std::uint64_t first, std::uint64_t last) {
  const auto end = std::ranges::upper_bound(ranges, first);
  return end != ranges.end() && (end - ranges.begin()) % 2 == 1 && last < *end;
}

Plan plan_omissions(const BlockDigests& digests, std::size_t slow_blocks,
                    std::unordered_map<std::uint64_t, Omissions>& omitted) {
  Plan plan;
  for (const auto& [key, series] : digests.series) {
    Plan::Ranges ranges = plan_series(series, slow_blocks, omitted[series.attempt]);
    if (!ranges.empty()) plan.series.emplace(key, std::move(ranges));
  }
  return plan;
}

}  // namespace oddrank
