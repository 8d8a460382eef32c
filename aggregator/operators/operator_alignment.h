// Lines up the operators of two traces, and finds where they first part.
#pragma once

#include <array>
#include <optional>

#include "aggregator/result/source_map.h"
#include "tracer/log/selection.h"
#include "tracer/reader/operator_trace.h"

namespace oddrank {

enum class Parting : std::uint8_t { kOperator, kOnlyInA, kOnlyInB, kArguments, kValues };
inline constexpr std::array<std::string_view, 5> kPartingNames{"operator", "only-in-a", "only-in-b", "arguments",
                                                               "values"};

struct DivergentOperator {
  std::string name;
  std::string text;
  std::string module;
  Phase phase = Phase::kForward;
  std::uint32_t step = kNoStep;
  Frame place;
  std::optional<format::Fingerprint> fingerprint;  // of the result that differs, or else the first
};

struct Divergence {
  Parting parting = Parting::kOperator;
  std::size_t index = 0;  // how many pairs came before
  std::array<std::optional<DivergentOperator>, 2> sides;
  std::optional<DivergentOperator> last_agreed;
};

struct Alignment {
  std::array<Rank, 2> ranks{};
  std::array<std::size_t, 2> operators{};
  std::size_t pairs = 0;
  std::size_t pairs_with_values = 0;
  std::size_t differing_values = 0;
  std::optional<std::uint32_t> first_step;  // set if earlier steps have been overwritten
  std::optional<Divergence> first;
  // The first divergence in values, if `first` is a divergence in structure and so says nothing of values.
  std::optional<Divergence> first_in_values;
};

struct AlignmentSide {
  const OperatorTrace& trace;
  SourceMap& sources;
  ThreadId main_thread;
};

struct AlignmentRules {
  NumberSet steps;
  std::vector<std::string> modules;
  std::optional<double> tolerance;
};

Alignment align(const std::array<AlignmentSide, 2>& sides, const AlignmentRules& rules);

}  // namespace oddrank
