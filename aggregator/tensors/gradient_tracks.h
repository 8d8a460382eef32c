// Compares gradients as the backward pass left them with those that the optimizer gets, to see what was done between.
#pragma once

#include <map>

#include "aggregator/tensors/parallelism.h"

namespace oddrank {

struct GradientFault {
  enum class Kind : std::uint8_t {
    kAcrossOtherWeights,  // it is reduced over ranks whose weights have never been equal
    kSummedAgain,
    kScaledUnequally,  // the copies are shards, and each rank has scaled all of its own by another factor
  };

  Kind kind;
  Copies copies;  // in the first such step
  int steps = 0;
  std::uint64_t last_gradient = 0;
};

// How many times larger the gradient has become since the backward pass.
inline double growth_of(const ReplicaClaim::Tensor& tensor) {
  return tensor.gradient->norm / tensor.raw_gradient->norm;
}

class GradientTracks {
 public:
  void add(const Claims& claims);
  // The first fault that has shown in several steps.
  [[nodiscard]] std::optional<GradientFault> fault(const Parallelism& parallelism) const;

 private:
  void note(GradientFault::Kind kind, const Copies& copies);
  void compare_reduced(const Copies& copies);
  void compare_scales(const Claims& claims);

  std::map<std::pair<GradientFault::Kind, std::string_view>, GradientFault> faults_;
  std::set<std::string_view> once_equal_;
};

}  // namespace oddrank
