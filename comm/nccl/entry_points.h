#pragma once

#include <string_view>

namespace oddrank::nccl {

// What dlsym should return for a function that it has found: a hook that leads to it, if it is wrapped.
void* substitute_function(std::string_view name, void* function);

}  // namespace oddrank::nccl
