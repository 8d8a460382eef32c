// Renders the result of `oddrank diff`: where the operators of two runs first differ.
#pragma once

#include "aggregator/operators/operator_alignment.h"

namespace oddrank {

struct DiffResult {
  std::array<std::string, 2> folders;
  std::optional<double> tolerance;
  std::vector<Alignment> alignments;  // the earliest divergence first
};

std::string render_diff_text(const DiffResult& result);
std::string render_diff_json(const DiffResult& result);

}  // namespace oddrank
