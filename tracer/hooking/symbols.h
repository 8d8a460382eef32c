// Finds the functions that hooks forward to. Nothing here loads a library.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <string_view>

namespace oddrank {

// The C library's dlsym, past any tool's hook on it.
using Dlsym = void* (*)(void* handle, const char* name);
Dlsym plain_dlsym();

// A function of the C library that a hook hides. It is looked up on first use, which may come before any constructor.
template <class Function>
struct NextDefinition {
  Function* get() {
    if (known.load(std::memory_order_relaxed) == nullptr) known = plain_dlsym()(RTLD_NEXT, name);
    return reinterpret_cast<Function*>(known.load(std::memory_order_relaxed));
  }

  const char* name;
  std::atomic<void*> known{nullptr};
};

// The definition that the job would use without oddrank, or null. Libraries whose file name begins with
// `library` are asked before others.
void* find_next_definition(const char* name, std::string_view library);

// The definition in the binary that holds that address, or in one that it needs. Null if there is none.
void* find_beside(const void* address, const char* name);

int count_loaded(std::string_view library);
bool is_own_address(const void* address);

}  // namespace oddrank
