// The hooks in front of NCCL's functions.
#pragma once

#include "tracer/hooking/imports.h"

namespace oddrank::nccl {

bool wraps(const char* name);
void* hook_for(const Import& import);

}  // namespace oddrank::nccl
