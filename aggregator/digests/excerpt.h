// Cuts a log down to what the aggregator has to read: agreed calls are left out, and activity is summed up.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_set>

#include "aggregator/digests/digest_scanner.h"

namespace oddrank {

// These records occur in excerpts, and never in logs.
namespace excerpt {

// The lane of the records that follow, and how many are missing before them.
struct Heading {
  static constexpr auto kKind = static_cast<format::Kind>(0x100);
  std::uint64_t lane;
  std::uint64_t lost;
};

struct Scopes {
  static constexpr auto kKind = static_cast<format::Kind>(0x101);
  std::uint64_t operators;
  std::uint64_t steps;
};

// The next record stands for `count` records.
struct Repeat {
  static constexpr auto kKind = static_cast<format::Kind>(0x102);
  std::uint64_t count;
};

}  // namespace excerpt

// Operators without values are only counted, which is far quicker than decoding them.
class ScopeCounter {
 public:
  // Counts the record if it can. Returns false if the record has to be decoded instead.
  bool absorbs(const Record& record) {
    // A scope that began before this counter did may have values.
    if (record.kind() == format::Kind::kLeave) return !has_values_ && record.body<format::Leave>().thread == entered_;
    if (record.kind() != format::Kind::kEnter) return false;
    const auto scope = record.body<format::Enter>();
    entered_ = scope.thread;
    has_values_ |= scope.has_values != 0;
    if (scope.has_values != 0) return false;
    counts_.operators += scope.kind == ScopeKind::kOperator ? 1 : 0;
    counts_.steps += scope.kind == ScopeKind::kOptimizer || scope.kind == ScopeKind::kRegion ? 1 : 0;
    return true;
  }
  excerpt::Scopes take() { return std::exchange(counts_, {}); }

 private:
  excerpt::Scopes counts_{};
  bool has_values_ = false;
  std::optional<ThreadId> entered_;  // the thread that began the latest scope
};

class Excerpter {
 public:
  // The id hashes, the cutoff and the calls come from the scan of the same log.
  Excerpter(const IdHashes& ids, const Plan& plan, Nanoseconds cutoff, ScannedCalls calls, bool with_tensors)
      : ids_(ids), plan_(plan), cutoff_(cutoff), calls_(calls), with_tensors_(with_tensors) {}

  [[nodiscard]] bool needs(const StretchIndex& stretch) const;
  // How many of the turns, from number `first` on, hold nothing that has to be read.
  [[nodiscard]] std::uint64_t count_needless(const Turns& turns, std::uint64_t first) const;
  void add(const Stretch& stretch, std::string& records);
  // Appends the summed-up activity. Call it after the last stretch of activity.
  void add_totals(std::string& records);

 private:
  template <class Body>
  struct Total {
    Body body{};
    Nanoseconds time = 0;
    std::uint64_t count = 0;
  };
  struct PoolTotal {
    Total<format::Allocation> peak;
    Total<format::Allocation> last;
  };

  [[nodiscard]] bool is_omitted(std::uint64_t series, std::uint64_t first_block, std::uint64_t last_block) const;
  bool keeps_communication(const Record& record);
  bool keeps_wait(ThreadId thread, Bytes ids, std::uint32_t count);
  bool keeps_activity(const Record& record);

  const IdHashes& ids_;
  const Plan& plan_;
  Nanoseconds cutoff_;
  ScannedCalls calls_;
  bool with_tensors_;
  // Until a call is left out, and after the last call, every record is kept.
  bool keeps_all_ = true;
  std::uint64_t calls_since_kept_ = 0;
  // The open calls that were kept, whose ends and waits must be kept too.
  std::unordered_set<CallId> host_calls_;
  std::unordered_set<CallId> device_calls_;
  std::vector<ThreadId> waiting_threads_;
  std::unordered_set<ThreadId> waiters_;  // the threads whose waits, kept or not, have been seen
  ScopeCounter scopes_;
  std::map<std::pair<int, WorkKind>, Total<format::DeviceWork>> work_;
  std::map<std::pair<int, NameId>, Total<format::Execution>> kernels_;
  std::map<std::pair<int, Pool>, PoolTotal> pools_;
};

}  // namespace oddrank
