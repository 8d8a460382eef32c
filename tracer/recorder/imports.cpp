#include "tracer/recorder/imports.h"

#include <algorithm>
#include <array>
#include <span>

#include "tracer/recorder/loaded_objects.h"

namespace oddrank {
namespace {

using Relocation = ElfW(Rela);

bool is_import(const Relocation& relocation) {
  const auto type = ELF64_R_TYPE(relocation.r_info);
#if defined(__aarch64__)
  return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
#else
  return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
#endif
}

void redirect(const dl_phdr_info& object, void* (*find_hook)(std::string_view)) {
  const auto segment = std::ranges::find(segments_of(object), ElfW(Word){PT_DYNAMIC}, &ProgramHeader::p_type);
  if (segment == segments_of(object).end()) return;
  std::array<std::uintptr_t, DT_JMPREL + 1> dynamic{};
  for (const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(object.dlpi_addr + segment->p_vaddr);
       entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag <= DT_JMPREL) dynamic[static_cast<std::size_t>(entry->d_tag)] = entry->d_un.d_ptr;
  }
  // The linker has made these addresses absolute, except where the segment is read-only.
  if (!holds(object, dynamic[DT_SYMTAB])) return;
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(dynamic[DT_SYMTAB]);
  const auto* names = reinterpret_cast<const char*>(dynamic[DT_STRTAB]);
  for (const auto& [table, bytes] :
       {std::pair(dynamic[DT_JMPREL], dynamic[DT_PLTRELSZ]), std::pair(dynamic[DT_RELA], dynamic[DT_RELASZ])}) {
    for (const Relocation& relocation :
         std::span(reinterpret_cast<const Relocation*>(table), bytes / sizeof(Relocation))) {
      void* hook = is_import(relocation) ? find_hook(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name) : nullptr;
      auto** slot = reinterpret_cast<void**>(object.dlpi_addr + relocation.r_offset);
      if (hook != nullptr && *slot != nullptr) replace_relocated_pointer(slot, hook);
    }
  }
}

}  // namespace

void redirect_imports(void* (*find_hook)(std::string_view name)) {
  any_loaded_object([&](const dl_phdr_info& object) {
    redirect(object, find_hook);
    return false;
  });
}

}  // namespace oddrank
