// Translates a dump's calls, which each backend and release names, and lists the tensors of, in its own way.
#pragma once

#include <functional>
#include <optional>

#include "launcher/flight_recorder/dump.h"

namespace oddrank::flight {

std::int64_t elements_of(const Tensor& tensor);

// Nothing for a name that is not known.
std::optional<Op> classify(const Operation& operation);

// ProcessGroupNCCL lists the parts of a batch, and then one entry with no tensors that has the state of them all.
bool ends_batch(const Operation& operation);

// The two ends of a message, as indices in the group. The peer may be kAnyPeer.
struct Ends {
  int own = 0;
  int peer = 0;
};
std::optional<Ends> ends_of_message(const Operation& operation);

// Returns only the operands that must agree across ranks. `type_of` numbers the dtypes.
std::vector<event::Operand> operands_of(const Operation& operation, Op op, int group_size,
                                        const std::function<TypeId(const std::string&)>& type_of);

event::Type describe_type(TypeId id, const std::string& name);

}  // namespace oddrank::flight
