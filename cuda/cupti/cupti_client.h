// Makes oddrank the process's CUPTI client. CUPTI serves only one, so oddrank gives way when another tool claims it.
#pragma once

#include "tracer/hooking/imports.h"

namespace oddrank::cupti {

// The hooks on the functions by which another tool would claim CUPTI.
bool wraps(const char* name);
void* hook_for(const Import& import);

}  // namespace oddrank::cupti
