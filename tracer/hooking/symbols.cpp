#include "tracer/hooking/symbols.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <vector>

#include "tracer/hooking/loaded_objects.h"

namespace oddrank {
namespace {

bool is_named(std::string_view path, std::string_view library) {
  return path.substr(path.rfind('/') + 1).starts_with(library);
}

// The library stays open if it has the name, so that the address stays valid.
void* find_in(const char* path, const char* name) {
  void* object = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (object == nullptr) return nullptr;
  void* definition = plain_dlsym()(object, name);
  if (definition != nullptr && !is_own_address(definition)) return definition;
  dlclose(object);
  return nullptr;
}

}  // namespace

// Uses only dlvsym, because sanitizers call dlsym before they can serve any other function of the C library.
Dlsym plain_dlsym() {
  static constinit std::atomic<void*> known{nullptr};
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"}) {
    if (known.load(std::memory_order_relaxed) != nullptr) break;
    known.store(dlvsym(RTLD_NEXT, "dlsym", version), std::memory_order_relaxed);
  }
  return reinterpret_cast<Dlsym>(known.load(std::memory_order_relaxed));
}

void* find_next_definition(const char* name, std::string_view library) {
  if (void* next = plain_dlsym()(RTLD_NEXT, name)) return next;
  // Python loads extension modules, and the libraries beneath them, out of RTLD_NEXT's sight.
  std::vector<std::string> paths;
  any_loaded_object([&](const dl_phdr_info& object) {
    if (*object.dlpi_name != '\0') paths.emplace_back(object.dlpi_name);
    return false;
  });
  // The named library is asked first, since serial stand-ins for MPI define some of the same names.
  std::stable_partition(paths.begin(), paths.end(), [&](const std::string& path) { return is_named(path, library); });
  void* definition = nullptr;
  for (auto path = paths.begin(); definition == nullptr && path != paths.end(); ++path) {
    definition = find_in(path->c_str(), name);
  }
  dlerror();
  return definition;
}

void* find_beside(const void* address, const char* name) {
  Dl_info binary{};
  void* definition = dladdr(address, &binary) != 0 ? find_in(binary.dli_fname, name) : nullptr;
  dlerror();
  return definition;
}

int count_loaded(std::string_view library) {
  int count = 0;
  any_loaded_object([&](const dl_phdr_info& object) {
    count += is_named(object.dlpi_name, library) ? 1 : 0;
    return false;
  });
  return count;
}

bool is_own_address(const void* address) {
  return any_loaded_object([&](const dl_phdr_info& object) {
    return holds(object, reinterpret_cast<std::uintptr_t>(address)) &&
           holds(object, reinterpret_cast<std::uintptr_t>(&is_own_address));
  });
}

}  // namespace oddrank
