// Defines claims: what ranks say of how their tensors are laid out, and of which should equal their peers'.
#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <utility>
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
    Values raw_gradient;  // as the backward pass left it
    format::Training training{};
  };

  format::Replicas record;
  std::vector<Tensor> tensors;
  std::string settings;
  CallPtr call;                      // the collective whose results the tensors are, if any
  const RawStack* source = nullptr;  // the line that had computed what went into that call, if it is known

  [[nodiscard]] bool has(std::uint8_t flag) const { return (record.flags & flag) != 0; }
};
using ReplicaPtr = std::shared_ptr<const ReplicaClaim>;
// What the ranks claim at one moment, in their order.
using Claims = std::vector<ReplicaPtr>;

// One tensor on one rank.
struct Copy {
  Rank rank;
  ReplicaPtr claim;
  const ReplicaClaim::Tensor* tensor;

  const Copy& operator*() const { return *this; }
  const Copy* operator->() const { return this; }
};
using Copies = std::vector<Copy>;

// The difference between the two norms, as a share of the larger norm.
inline double relative_difference(const format::Fingerprint& one, const format::Fingerprint& other) {
  return one.norm == other.norm ? 0 : std::abs(one.norm - other.norm) / std::max(one.norm, other.norm);
}

// Kernels that add in no fixed order make what each rank computes differ by this share of the norm.
inline constexpr double kDeviceRounding = 1e-4;

// NaNs need not have equal bits.
inline bool are_replicas(const format::Fingerprint& one, const format::Fingerprint& other, double rounding) {
  if (one.hash == other.hash || (one.nans != 0 && other.nans != 0)) return true;
  return relative_difference(one, other) < rounding && one.nans == other.nans && one.infinities == other.infinities;
}

}  // namespace oddrank
