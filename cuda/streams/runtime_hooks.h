// The hooks in front of every shared copy of the CUDA runtime. Until the first communicator they only forward.
#pragma once

#include "tracer/hooking/imports.h"

namespace oddrank::device {

bool wraps(const char* name);
void* hook_for(const Import& import);

}  // namespace oddrank::device
