// CUPTI serves one client in a process. oddrank is that client until another tool wants to be.
#pragma once

#include "tracer/hooking/imports.h"

namespace oddrank::cupti {

// The hooks on the functions by which another tool would claim it.
bool wraps(const char* name);
void* hook_for(const Import& import);

}  // namespace oddrank::cupti
