#include "tracer/hooking/imports.h"

#include <dlfcn.h>

#include <algorithm>
#include <span>
#include <utility>

#include "tracer/hooking/loaded_objects.h"
#include "tracer/hooking/symbols.h"

namespace oddrank {
namespace {

using Relocation = ElfW(Rela);

#if defined(__aarch64__)
enum RelocationType : unsigned { kCall = R_AARCH64_JUMP_SLOT, kAddress = R_AARCH64_GLOB_DAT, kData = R_AARCH64_ABS64 };
#else
enum RelocationType : unsigned { kCall = R_X86_64_JUMP_SLOT, kAddress = R_X86_64_GLOB_DAT, kData = R_X86_64_64 };
#endif

// A binary's dynamic section.
class DynamicSection {
 public:
  explicit DynamicSection(const dl_phdr_info& object) : object_(object) {
    const auto segment = std::ranges::find(segments_of(object), ElfW(Word){PT_DYNAMIC}, &ProgramHeader::p_type);
    if (segment != segments_of(object).end())
      entries_ = reinterpret_cast<const ElfW(Dyn)*>(object.dlpi_addr + segment->p_vaddr);
  }

  [[nodiscard]] std::uintptr_t value(ElfW(Sxword) tag) const {
    for (const auto* entry = entries_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  }

  // The linker has made some of these addresses absolute, and not others.
  template <class Entry>
  [[nodiscard]] const Entry* table(ElfW(Sxword) tag) const {
    const std::uintptr_t address = value(tag);
    return reinterpret_cast<const Entry*>(address == 0 || holds(object_, address) ? address
                                                                                  : object_.dlpi_addr + address);
  }

  [[nodiscard]] std::span<const Relocation> relocations(ElfW(Sxword) tag, ElfW(Sxword) size_tag) const {
    return {table<Relocation>(tag), value(size_tag) / sizeof(Relocation)};
  }

  [[nodiscard]] const char* version_of(std::size_t symbol) const {
    const auto* versions = table<ElfW(Versym)>(DT_VERSYM);
    const auto* file = table<ElfW(Verneed)>(DT_VERNEED);
    for (std::size_t files = value(DT_VERNEEDNUM); versions != nullptr && files != 0; --files) {
      const auto* version = behind<ElfW(Vernaux)>(file, file->vn_aux);
      for (int left = file->vn_cnt; left != 0; --left, version = behind<ElfW(Vernaux)>(version, version->vna_next)) {
        if (version->vna_other == versions[symbol]) return table<char>(DT_STRTAB) + version->vna_name;
      }
      file = behind<ElfW(Verneed)>(file, file->vn_next);
    }
    return nullptr;
  }

 private:
  template <class Entry>
  static const Entry* behind(const void* entry, std::size_t bytes) {
    return reinterpret_cast<const Entry*>(static_cast<const char*>(entry) + bytes);
  }

  const dl_phdr_info& object_;
  const ElfW(Dyn) * entries_ = nullptr;
};

struct Reference {
  const DynamicSection& section;
  const Relocation& relocation;
  const ElfW(Sym) & symbol;
  const char* name;
  void** slot;
};

// Visits the references to symbols that the linker has filled in.
template <class Visitor>
void for_each_reference(const dl_phdr_info& object, Visitor visit) {
  const DynamicSection section(object);
  const auto* symbols = section.table<ElfW(Sym)>(DT_SYMTAB);
  const auto* names = section.table<char>(DT_STRTAB);
  const auto data = section.relocations(DT_RELA, DT_RELASZ);
  // The first DT_RELACOUNT data relocations are skipped: they name no symbol, and are the majority.
  for (const auto relocations : {section.relocations(DT_JMPREL, DT_PLTRELSZ),
                                 data.subspan(std::min<std::size_t>(data.size(), section.value(DT_RELACOUNT)))}) {
    for (const Relocation& relocation : relocations) {
      const auto type = ELF64_R_TYPE(relocation.r_info);
      if ((type != kCall && type != kAddress && type != kData) || relocation.r_addend != 0) continue;
      const ElfW(Sym)& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      visit(Reference{section, relocation, symbol, names + symbol.st_name,
                      reinterpret_cast<void**>(object.dlpi_addr + relocation.r_offset)});
    }
  }
}

void redirect(const dl_phdr_info& object, std::span<const HookFamily> families) {
  for_each_reference(object, [&](const Reference& reference) {
    // A library's calls of its own functions are not the program's.
    if (reference.symbol.st_shndx != SHN_UNDEF) return;
    const auto family =
        std::ranges::find_if(families, [&](const HookFamily& one) { return one.wraps(reference.name); });
    void* target = family != families.end() ? *reference.slot : nullptr;
    if (target == nullptr || is_own_address(target)) return;
    const bool is_lazy = holds(object, reinterpret_cast<std::uintptr_t>(target));
    if (is_lazy && ELF64_R_TYPE(reference.relocation.r_info) != kCall) return;
    const char* version = reference.section.version_of(ELF64_R_SYM(reference.relocation.r_info));
    if (void* hook = family->hook_for({reference.name, version, reference.slot, is_lazy ? nullptr : target}))
      replace_relocated_pointer(reference.slot, hook);
  });
}

// A program that is not position-independent has a stub of its own for each function whose address it takes.
bool is_stub(void* function) {
  Dl_info binary{};
  void* symbol = nullptr;
  return dladdr1(function, &binary, &symbol, RTLD_DL_SYMENT) != 0 && symbol != nullptr &&
         static_cast<const ElfW(Sym)*>(symbol)->st_shndx == SHN_UNDEF;
}

bool defines_versions(void* function) {
  return any_loaded_object([&](const dl_phdr_info& object) {
    return holds(object, reinterpret_cast<std::uintptr_t>(function)) && DynamicSection(object).value(DT_VERDEF) != 0;
  });
}

// A definition without versions serves a reference to any.
void* look_up(void* scope, const Import& import) {
  void* function = plain_dlsym()(scope, import.name);
  const bool may_be_other_version = function != nullptr && import.version != nullptr && defines_versions(function);
  return may_be_other_version ? dlvsym(scope, import.name, import.version) : function;
}

}  // namespace

void redirect_new_imports(std::span<const HookFamily> families) {
  // These counters are guarded by the lock that dl_iterate_phdr holds.
  static constinit unsigned long long loads_seen = 0;
  static constinit unsigned long long unloads_seen = 0;
  static constinit std::size_t objects_seen = 0;

  unsigned long long loads = 0;
  if (!any_loaded_object([&](const dl_phdr_info& first) { return (loads = first.dlpi_adds) != loads_seen; })) return;
  // Another thread may still be relocating what it has loaded. dladdr waits until it has finished.
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&redirect_new_imports), &own);

  std::size_t index = 0;
  any_loaded_object([&](const dl_phdr_info& object) {
    if (object.dlpi_adds != loads) return true;
    loads_seen = loads;
    if (std::exchange(unloads_seen, object.dlpi_subs) != object.dlpi_subs) objects_seen = 0;
    if (index++ < objects_seen) return false;
    objects_seen = index;
    if (!holds(object, reinterpret_cast<std::uintptr_t>(&redirect_new_imports))) redirect(object, families);
    return false;
  });
}

void redirect_imports(void* (*find_hook)(std::string_view name)) {
  any_loaded_object([&](const dl_phdr_info& object) {
    for_each_reference(object, [&](const Reference& reference) {
      void* hook = ELF64_R_TYPE(reference.relocation.r_info) != kData ? find_hook(reference.name) : nullptr;
      if (hook != nullptr && *reference.slot != nullptr) replace_relocated_pointer(reference.slot, hook);
    });
    return false;
  });
}

void* resolve_globally(const Import& import) {
  void* function = look_up(RTLD_DEFAULT, import);
  return function != nullptr && is_stub(function) ? look_up(RTLD_NEXT, import) : function;
}

void* resolve(const Import& import) {
  void* function = resolve_globally(import);
  Dl_info importer{};
  if (function == nullptr && dladdr(import.slot, &importer) != 0) {
    if (void* scope = dlopen(importer.dli_fname, RTLD_LAZY | RTLD_NOLOAD)) {
      function = look_up(scope, import);
      dlclose(scope);
    }
  }
  // The importer may rely on a library that is named only by the binary that loaded the importer.
  if (function == nullptr) function = find_next_definition(import.name, "");
  dlerror();
  return function;
}

}  // namespace oddrank
