// Defines claims: what ranks say of how their tensors are laid out, and of which should equal their peers'.
#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "aggregator/matching/tracked_call.h"

namespace oddrank {

// Where a rank was.
struct Place {
  Rank rank = 0;
  Nanoseconds time = 0;
  const RawStack* site = nullptr;
  const std::string* module = nullptr;  // empty outside any
  std::uint32_t step = kNoStep;
  Phase phase = Phase::kForward;
};

using Values = std::optional<format::Fingerprint>;

struct LayoutClaim : Place {
  event::Layout record;
  const std::string* name;
  const std::string* type;
  const std::string* mesh;
  const std::string* placements;
  const std::string* target;
  Values values;
};
using LayoutPtr = std::shared_ptr<const LayoutClaim>;

struct ReplicaClaim : Place {
  struct Tensor {
    const std::string* name;
    Values values;
    Values gradient;
    bool lacks_gradient;
  };

  format::Replicas record;
  std::vector<Tensor> tensors;
  std::string settings;
  CallPtr call;  // the collective whose results the tensors are, if any

  [[nodiscard]] bool has(std::uint8_t flag) const { return (record.flags & flag) != 0; }
};
using ReplicaPtr = std::shared_ptr<const ReplicaClaim>;

// The difference between the two norms, as a share of the larger norm.
inline double relative_difference(const format::Fingerprint& one, const format::Fingerprint& other) {
  return one.norm == other.norm ? 0 : std::abs(one.norm - other.norm) / std::max(one.norm, other.norm);
}

// NaNs need not have equal bits. Kernels that add in no fixed order make what each rank computes differ a little.
inline bool are_replicas(const format::Fingerprint& one, const format::Fingerprint& other, bool allows_rounding) {
  constexpr double kRounding = 1e-4;
  if (one.hash == other.hash || (one.nans != 0 && other.nans != 0)) return true;
  return allows_rounding && relative_difference(one, other) < kRounding && one.nans == other.nans &&
         one.infinities == other.infinities;
}

}  // namespace oddrank
