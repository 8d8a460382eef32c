// Scans a log's communication lane into block digests, so that calls on which all ranks agree need not be decoded.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "aggregator/digests/block_digests.h"
#include "aggregator/digests/id_hashes.h"

namespace oddrank {

// The series that a call belongs to. Nothing for a call that has no number, such as a wildcard receive.
std::optional<std::uint64_t> series_of(const IdHashes::GroupPlace& place, const format::Call& call);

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
  BlockDigests finish();

  // The id of the last call that was scanned, or 0 if there was none.
  [[nodiscard]] CallId last_call() const { return last_call_; }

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
  // This log's part in one series.
  struct Strand {
    std::uint64_t key = 0;
    IdHashes::GroupPlace place;
    bool is_collective = true;
    int member = 0;
    std::uint64_t next = 0;
    std::vector<Entry> entries;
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
  CallId last_call_ = 0;
  bool has_results_ = false;
  StretchIndex index_;
};

}  // namespace oddrank
