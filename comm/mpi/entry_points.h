// Offers the hooks on the MPI functions that not every library has, for binaries that are loaded after MPI_Init.
#pragma once

#include "tracer/hooking/imports.h"

namespace oddrank::mpi {

bool wraps(const char* name);
void* hook_for(const Import& import);

}  // namespace oddrank::mpi
