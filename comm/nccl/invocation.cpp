#include "comm/nccl/invocation.h"

#include "tracer/hooking/symbols.h"

namespace oddrank::nccl {

// The hooked function may be another tool's wrapper, whose library defines only some of NCCL's functions.
void* Invocation::find_sibling(const char* name) const {
  void* sibling = find_beside(function, name);
  return sibling != nullptr ? sibling : find_next_definition(name, "libnccl");
}

void Invocation::record_error(CallId call, Result result, bool may_be_refusal) const {
  auto* describe = sibling<const char*(Result)>("ncclGetErrorString");
  the_recorder.failed(call, may_be_refusal && is_refusal(result) ? Outcome::kRejected : Outcome::kFailed,
                      describe != nullptr ? describe(result) : "NCCL error " + std::to_string(result));
}

}  // namespace oddrank::nccl
