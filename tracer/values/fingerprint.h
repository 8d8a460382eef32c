// Computes a tensor's fingerprint: a hash, an L1 norm, and counts of NaNs and infinities.
#pragma once

#include "tracer/values/fingerprint_core.h"

namespace oddrank::values {

enum class Instructions { kBaseline, kAvx2, kAvx512 };

// The best instruction set that this processor has.
Instructions available_instructions();

// Reads memory once. The result does not depend on the instructions.
Sums fingerprint(const TensorView& view, Instructions instructions);

// Merges the dimensions that follow each other in memory, and drops those of size 1.
inline TensorView simplified(const TensorView& view) {
  TensorView simple{view.data, view.element, 0, {}, {}};
  for (int axis = 0; axis < view.dimensions; ++axis) {
    if (view.sizes[axis] == 1) continue;
    const bool continues =
        simple.dimensions > 0 && simple.strides[simple.dimensions - 1] == view.sizes[axis] * view.strides[axis];
    if (!continues) simple.sizes[simple.dimensions++] = 1;
    simple.sizes[simple.dimensions - 1] *= view.sizes[axis];
    simple.strides[simple.dimensions - 1] = view.strides[axis];
  }
  return simple;
}

}  // namespace oddrank::values

// Entry points for the operator recorder. oddrank_fingerprint_on_device is defined in cuda/fingerprint, and returns
// whether a record with the ticket will follow.
extern "C" {
[[gnu::visibility("default")]] void oddrank_fingerprint(const oddrank::values::TensorView* view,
                                                        oddrank::values::Sums* sums);
[[gnu::visibility("default")]] bool oddrank_fingerprint_on_device(const oddrank::values::TensorView* view, int device,
                                                                  void* stream, oddrank::values::U64 ticket);
}
