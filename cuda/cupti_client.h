// CUPTI serves one client in a process. oddrank is that client until another tool wants to be.
#pragma once

#include <string_view>

namespace oddrank::cupti {

// For a program that looks a function up by name.
void yield_if_claimed_by(std::string_view function);

}  // namespace oddrank::cupti
