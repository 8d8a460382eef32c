// Searches the binaries that are mapped into this process, and patches pointers in them.
#pragma once

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <span>

namespace oddrank {

using ProgramHeader = ElfW(Phdr);

inline std::span<const ProgramHeader> segments_of(const dl_phdr_info& object) {
  return {object.dlpi_phdr, object.dlpi_phnum};
}

// Visits the loaded binaries until the visitor returns true. Returns whether it did.
template <class Visitor>
bool any_loaded_object(Visitor visitor) {
  const auto visit = [](dl_phdr_info* object, std::size_t, void* data) {
    return (*static_cast<Visitor*>(data))(*object) ? 1 : 0;
  };
  return dl_iterate_phdr(visit, &visitor) != 0;
}

inline bool holds(const dl_phdr_info& object, std::uintptr_t address, ElfW(Word) segment_type = PT_LOAD) {
  for (const ProgramHeader& segment : segments_of(object)) {
    if (segment.p_type == segment_type && address - (object.dlpi_addr + segment.p_vaddr) < segment.p_memsz) {
      return true;
    }
  }
  return false;
}

// Replaces a pointer that the dynamic linker filled in, and may then have made read-only.
inline bool replace_relocated_pointer(void** slot, void* value) {
  const auto address = reinterpret_cast<std::uintptr_t>(slot);
  const auto page_bytes = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::uintptr_t page = address & ~(page_bytes - 1);
  // The linker protects only whole pages.
  const bool is_protected = any_loaded_object([&](const dl_phdr_info& object) {
    return holds(object, address, PT_GNU_RELRO) && holds(object, page + page_bytes - 1, PT_GNU_RELRO);
  });
  if (mprotect(reinterpret_cast<void*>(page), page_bytes, PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  if (is_protected) mprotect(reinterpret_cast<void*>(page), page_bytes, PROT_READ);
  return true;
}

}  // namespace oddrank
