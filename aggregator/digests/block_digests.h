// Sums up the calls of any number of logs in digests, which merge in any order and grouping.
//
// A series is the collectives of one group, or the messages from one member to another. It is cut into blocks by
// sequence number. A block on which all members agree, and which all have finished, need not be read.
// Nor need a block in which all members only repeat a loop whose first turns have been read.
#pragma once

#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "aggregator/digests/clock_alignment.h"
#include "aggregator/state/omissions.h"

namespace oddrank {

inline constexpr std::uint64_t kBlockCalls = 16;

struct Block {
  static constexpr std::uint8_t kIsNeeded = 1;     // the block is a member's last, or holds a call that a check needs
  static constexpr std::uint8_t kIsUnsettled = 2;  // a call is unfinished, has failed, or is missing
  static constexpr std::uint8_t kDiffers = 4;

  std::uint64_t hash = 0;     // the hash of any one member's calls
  std::uint64_t blend = 0;    // the hash of all members' calls, each in its place
  std::uint32_t framing = 0;  // what both ends of messages must share for the block to pair up within itself
  std::uint32_t members = 0;
  std::uint8_t calls = 0;
  std::uint8_t counted = 0;  // the calls that count in the statistics
  std::uint8_t flags = 0;
  std::uint8_t slow = 0;  // the calls that some member had to wait in

  void merge(const Block& other);
  auto fields() { return std::tie(hash, blend, framing, members, calls, counted, flags, slow); }
};

// The latest meetings of one member of a series, on its host's clock.
struct MemberMeetings {
  int member = 0;
  std::vector<Meeting> meetings;

  auto fields() { return std::tie(member, meetings); }
};

using ClockId = std::uint64_t;

struct Series {
  std::uint64_t attempt = 0;
  std::uint32_t members = 0;
  bool is_collective = true;
  // Runs of consecutive blocks, by the number of the first block. A ring that has wrapped leaves holes.
  std::map<std::uint64_t, std::vector<Block>> runs;
  std::map<ClockId, MemberMeetings> meetings_by_clock;

  // By block, how the number of members that only repeat a loop changes there.
  std::map<std::uint64_t, std::int64_t> repeating;
  std::uint64_t period = 1;  // after this many calls, all members' loops have come round; 0 if that takes too long
  std::uint64_t pauses = 0;  // the slow calls within those loops

  void add(std::uint64_t number, const Block& block);
  void add_period(std::uint64_t calls);
  auto fields() {
    return std::tie(attempt, members, is_collective, runs, meetings_by_clock, repeating, period, pauses);
  }
};

struct BlockDigests {
  std::unordered_map<std::uint64_t, Series> series;

  void merge(BlockDigests&& other);
  auto fields() { return std::tie(series); }
};

// The blocks that can be left out.
struct Plan {
  // Sorted: where a range of block numbers begins, where it ends, where the next begins, ...
  using Ranges = std::vector<std::uint64_t>;
  std::unordered_map<std::uint64_t, Ranges> series;

  // Whether the ranges hold all blocks from the first to the last.
  static bool covers(const Ranges& ranges, std::uint64_t first, std::uint64_t last);
  auto fields() { return std::tie(series); }
};

// Of each series, up to `slow_blocks` blocks are read only because members waited in them. Adds the calls that are left
// out to `omitted`, by attempt.
Plan plan_omissions(const BlockDigests& digests, std::size_t slow_blocks,
                    std::unordered_map<std::uint64_t, Omissions>& omitted);

}  // namespace oddrank
