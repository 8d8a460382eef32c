// Scans a log's communication lane into block digests, so that calls on which all ranks agree need not be decoded.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "aggregator/digests/block_digests.h"
#include "aggregator/digests/turns.h"

namespace oddrank {

// The ids of the first and the last call of a scan. Both are 0 if it had none.
struct ScannedCalls {
  CallId first = 0;
  CallId last = 0;

  // Whether the call was made before the scan began. Ids wrap round.
  [[nodiscard]] bool is_earlier(CallId id) const {
    return id != 0 && (first == 0 || static_cast<std::int32_t>(id - first) < 0);
  }
};

// The blocks that one stretch of the communication lane holds. If all are agreed, the stretch is not read again.
struct StretchIndex {
  struct Span {
    std::uint64_t series;
    std::uint64_t first_block;
    std::uint64_t last_block;
  };
  std::vector<Span> spans;
  bool has_other_records = false;
};

// Digests the communication lane of one log, without decoding it.
class DigestScanner {
 public:
  // Records after `cutoff` are left out. Meetings are kept only if the log's clock is named.
  DigestScanner(const IdHashes& ids, Nanoseconds cutoff, std::optional<ClockId> clock)
      : ids_(ids), cutoff_(cutoff), clock_(clock) {}

  StretchIndex add(const Stretch& stretch);
  // Takes in turns that come next in the log, without their records. Some turns must follow them.
  void pass_over(const Turns& turns, std::uint64_t pauses);
  BlockDigests finish();

  [[nodiscard]] ScannedCalls calls() const { return calls_; }

 private:
  struct Strand;
  struct Spot {
    Strand* strand = nullptr;
    std::uint32_t entry = 0;
  };
  struct OpenCall {
    CallId id = 0;  // 0 once the call has finished
    Spot spot;
    Spot parent;
    std::uint64_t sequence = 0;
    bool is_meeting = false;
    bool is_on_device = false;
    Nanoseconds entered = 0;
  };
  struct Entry {
    std::uint64_t number;
    Block block;
  };
  struct LoopedBlocks {
    std::uint64_t first;
    std::uint64_t end;
    std::uint64_t calls_in_turn;
  };
  // This log's part in one series.
  struct Strand {
    std::uint64_t key = 0;
    IdHashes::GroupPlace place;
    bool is_collective = true;
    int member = 0;
    std::uint64_t next = 0;
    std::vector<Entry> entries;
    std::vector<LoopedBlocks> loops;
    std::uint64_t pauses = 0;
    std::deque<OpenCall> on_device;
    std::unordered_set<std::uint64_t> known_calls;
    std::deque<Meeting> meetings;
    std::size_t span = 0;  // in the index of the current stretch
  };

  void add_call(const Record& record);
  Strand& strand_for(std::uint64_t key, const IdHashes::GroupPlace& place, const format::Call& call);
  void digest(Strand& strand, const format::Call& call, Bytes operands);
  void add_done(const format::Done& done, Nanoseconds time);
  OpenCall* find(CallId id);
  OpenCall* find_and_index(CallId id);
  void index(const Spot& spot);
  static void flag(const Spot& spot, std::uint8_t flags);

  const IdHashes& ids_;
  Nanoseconds cutoff_;
  std::optional<ClockId> clock_;
  std::unordered_map<std::uint64_t, Strand> strands_;
  std::array<Strand*, 64> recent_strands_{};
  // Ids are consecutive, and nearly all calls finish soon.
  std::array<OpenCall, 256> recent_calls_{};
  std::unordered_map<CallId, OpenCall> old_calls_;
  Spot last_served_;
  ScannedCalls calls_;
  std::unordered_set<ThreadId> waiters_;
  bool has_results_ = false;
  StretchIndex index_;
};

}  // namespace oddrank
