#pragma once

#include <string_view>

namespace oddrank {

// Points the imports of every loaded binary at the hook that `find_hook` has for their name, if any.
// A weak import that nothing defines stays null. Binaries that are loaded later are not reached.
void redirect_imports(void* (*find_hook)(std::string_view name));

}  // namespace oddrank
