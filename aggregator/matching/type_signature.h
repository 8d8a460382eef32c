// Compares data the way MPI does: as sequences of basic types. A tensor is the simplest case.
#pragma once

#include <span>

#include "tracer/reader/call.h"

namespace oddrank {

struct Payload {
  const DataType* type;
  std::int64_t count;

  [[nodiscard]] std::uint64_t bytes() const { return count > 0 ? type->bytes * static_cast<std::uint64_t>(count) : 0; }
  bool operator==(const Payload&) const = default;
};

// How well two payloads fit, from best to worst.
enum class Fit : std::uint8_t { kSame, kSynonyms, kRawBytes, kOtherCount, kOtherType };

// With `may_be_shorter`, `sent` need only be a prefix of `expected`.
Fit compare_payloads(Payload sent, Payload expected, bool may_be_shorter = false);
Fit compare_payloads(std::span<const Payload> sent, std::span<const Payload> expected);

}  // namespace oddrank
