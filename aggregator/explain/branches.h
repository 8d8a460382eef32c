// Finds, by the indentation of the source text, the conditions under which a line runs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aggregator/explain/evidence.h"

namespace oddrank {

struct Condition {
  int line = 0;      // of the `if` or `elif`, also for a line in its `else`
  int arm = 0;       // of the `if`, `elif` or `else` that the line is in
  std::string text;  // of the `if`

  // Whether it speaks of ranks, as `if trainer.is_global_zero` does.
  [[nodiscard]] bool is_on_rank() const;
  // Whether its arm is for one chosen rank, as far as the words tell.
  [[nodiscard]] bool singles_out_a_rank() const;
};

// Those around the frame's line within its function, innermost first. None if the text is not known.
std::vector<Condition> conditions_around(const Evidence& evidence, const Frame& frame);

// The one `if` before the frame's line whose body leaves the block, with `continue`, `break` or `return`.
std::optional<Condition> guard_before(const Evidence& evidence, const Frame& frame);

// The arguments that the frame's line passes to the function, as written, without those that only say how and where to
// communicate. Empty unless the whole call stands on that line.
std::vector<std::string> payload_of(const Evidence& evidence, const Frame& frame, std::string_view function);

// Whether the frame's call passes zeros or a dummy, as far as its words and those of the statement before it tell.
bool passes_placeholder(const Evidence& evidence, const Frame& frame);

}  // namespace oddrank
