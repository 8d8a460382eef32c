// Compares calls that pair up, and says in which aspect they differ.
#pragma once

#include <optional>
#include <string>

#include "aggregator/matching/tracked_call.h"
#include "aggregator/result/finding.h"

namespace oddrank {

enum class Aspect : std::uint8_t {
  kOperation,
  kRoot,
  kArgument,  // an array that all members must pass alike, such as the dims of MPI_Cart_create
  kReduction,
  kDevice,
  kCapture,
  kGrouping,
  kType,
  kCount,
  kSplits,
  kShape,
  kMemoryOrder,
  kRawBytes,
  kSynonyms,  // the types differ only in name
  kMembers,
  kPurpose,  // groups with equal members, but another description or line of creation
  kModule,   // the calls fit, but serve different modules or parameters
  kSite,     // the calls fit, but come from different lines
  kHistory,  // the digests differ, over calls that are no longer in the logs
};

struct Difference {
  Aspect aspect = Aspect::kOperation;
  Severity severity = Severity::kError;
  bool prevents_completion = false;
  std::vector<Calls> sides;  // calls that agree with each other; the smallest side first
  Ranks culprits;
  std::vector<std::string> disagreeing_pairs;
};

// The calls are those of one group with one sequence number.
std::optional<Difference> compare_collectives(const Calls& calls);
std::optional<Difference> compare_digests(const Calls& calls);
std::optional<Difference> compare_message(const CallPtr& send, const CallPtr& receive);

}  // namespace oddrank
