// Puts hooks in front of the functions that loaded binaries import. Unlike an exported hook, this leaves the dynamic
// linker's choices as they were: which of two copies of a library a binary gets, and whether a weak reference is null.
#pragma once

#include <span>
#include <string_view>

namespace oddrank {

// One binary's reference to a function of another.
struct Import {
  const char* name;
  const char* version;  // or null
  void** slot;          // null for what dlsym has found
  void* target;         // null until the first call, if it is bound lazily
};

// The hooks for one library.
struct HookFamily {
  bool (*wraps)(const char* name);
  // Null if the import is to be left alone after all.
  void* (*hook_for)(const Import& import);
};

// Hooks the binaries loaded since the last call. It allocates nothing, and may run before constructors.
void redirect_new_imports(std::span<const HookFamily> families);

// Points the imports of every loaded binary at the hook that `find_hook` has for their name, if any.
// A weak import that nothing defines stays null. Binaries that are loaded later are not reached.
void redirect_imports(void* (*find_hook)(std::string_view name));

// What the dynamic linker would bind a lazy import to, or null. resolve_globally looks only at the global scope.
void* resolve(const Import& import);
void* resolve_globally(const Import& import);

}  // namespace oddrank
