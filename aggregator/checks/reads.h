// Names the calls that a check must see of a large run, in which calls whose digests agree are left unread.
#pragma once

namespace oddrank::reads {

// Calls whose digests differ, unfinished calls, and each rank's last calls. These are always read.
inline constexpr unsigned kDisputedCalls = 0;
// The first call from each line of native code, which shows the order of that program's calls.
inline constexpr unsigned kFirstCallFromEachLine = 1U << 0;
// The first call with each set of per-rank counts. Such calls can be equal on all ranks, and still not fit.
inline constexpr unsigned kFirstCallOfEachKind = 1U << 1;
// Framework calls that pair up although they serve different modules, or reduce from different lines.
inline constexpr unsigned kCallsForOtherModules = 1U << 2;
inline constexpr unsigned kReductionsFromOtherLines = 1U << 3;
// All calls of a log that has fingerprints of their results.
inline constexpr unsigned kCallsWithResults = 1U << 4;
// A sample of the collectives in which some member waited.
inline constexpr unsigned kSlowCalls = 1U << 5;

constexpr bool is_wanted(unsigned calls) {
#define CAUSE(function, wanted) | (wanted)
#define CHECK(function, stage, wanted) | (wanted)
  constexpr unsigned kByAnyCheck = kDisputedCalls
#include "aggregator/checks/checks.def"
      ;
#undef CHECK
#undef CAUSE
  return (kByAnyCheck & calls) != 0;
}

}  // namespace oddrank::reads
