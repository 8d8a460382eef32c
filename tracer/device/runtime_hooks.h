// Hooks on the CUDA runtime. They are not exported, so that a job without NCCL never passes through them.
#pragma once

#include <string_view>

namespace oddrank::device {

// Starts following streams, and redirects the imports of the binaries that are loaded now.
void hook_runtime();

// What dlsym should return for a function that it has found.
void* substitute_runtime_function(std::string_view name, void* function);

}  // namespace oddrank::device
