// Opens libdw sessions, for resolving native frames and for sampling stacks.
#pragma once

#include <elfutils/libdwfl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <string>

#include "tracer/base/build_id.h"

namespace oddrank {

using DwflSession = std::unique_ptr<Dwfl, decltype(&dwfl_end)>;

inline DwflSession begin_dwfl(const Dwfl_Callbacks& callbacks) {
  // libdw would otherwise ask servers for debug information, for minutes. The job's environment is a separate copy.
  unsetenv("DEBUGINFOD_URLS");
  return {dwfl_begin(&callbacks), dwfl_end};
}

inline std::string build_id_of(Dwfl_Module* module) {
  const unsigned char* bits = nullptr;
  GElf_Addr address = 0;
  const int length = dwfl_module_build_id(module, &bits, &address);
  std::array<char, 129> text{};
  spell_build_id({bits, static_cast<std::size_t>(std::max(length, 0))}, text);
  return text.data();
}

}  // namespace oddrank
