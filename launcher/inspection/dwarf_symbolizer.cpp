#include "launcher/inspection/dwarf_symbolizer.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <fmt/format.h>

#include <filesystem>
#include <span>

#include "launcher/inspection/dwfl_session.h"

namespace oddrank {
namespace {

template <class T>
using Malloced = std::unique_ptr<T, decltype(&std::free)>;

std::string demangled(const char* name) {
  if (name == nullptr) return "";
  const bool is_mangled = std::string_view(name).starts_with("_Z");
  const Malloced<char> plain(is_mangled ? abi::__cxa_demangle(name, nullptr, nullptr, nullptr) : nullptr, std::free);
  return plain ? plain.get() : name;
}

const char* text_of(Dwarf_Die* die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

Dwarf_Word number_of(Dwarf_Die* die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(die, name, &attribute), &number);
  return number;
}

std::string full_path(Dwarf_Die* unit, const char* file) {
  if (file == nullptr) return "";
  const char* folder = text_of(unit, DW_AT_comp_dir);
  return (std::filesystem::path(folder != nullptr ? folder : "") / file).lexically_normal();
}

// The functions inlined at an address, outermost first. Namespaces and modules hold functions but no addresses.
void find_inlined(Dwarf_Die parent, Dwarf_Addr address, std::vector<Dwarf_Die>& chain, int depth = 0) {
  constexpr int kMaxDepth = 256;
  Dwarf_Die child;
  for (int status = dwarf_child(&parent, &child); status == 0 && depth < kMaxDepth;
       status = dwarf_siblingof(&child, &child)) {
    const int tag = dwarf_tag(&child);
    const bool holds_address = dwarf_haspc(&child, address) == 1;
    if (holds_address && tag == DW_TAG_inlined_subroutine) chain.push_back(child);
    if (holds_address || tag == DW_TAG_namespace || tag == DW_TAG_module)
      find_inlined(child, address, chain, depth + 1);
    if (holds_address) return;
  }
}

}  // namespace

class DwarfSymbolizer::Binary {
 public:
  Binary(const std::string& path, const std::string& build_id) : session_(begin_dwfl(kCallbacks)) {
    std::error_code error;
    if (std::filesystem::is_regular_file(path, error))
      module_ = dwfl_report_elf(session_.get(), "", path.c_str(), -1, 0, true);
    dwfl_report_end(session_.get(), nullptr, nullptr);
    has_changed_ = module_ != nullptr && build_id_of(module_) != build_id;
    if (has_changed_) module_ = nullptr;
  }

  [[nodiscard]] bool is_readable() const { return module_ != nullptr; }
  [[nodiscard]] bool has_changed() const { return has_changed_; }

  std::vector<Frame> resolve(Frame frame) {
    if (module_ == nullptr) return {frame};
    const std::string symbol = demangled(dwfl_module_addrname(module_, frame.offset));
    std::vector<Frame> frames;
    Dwarf_Addr bias = 0;
    Dwarf_Die* unit = find_unit(frame.offset, bias);
    if (Dwarf_Line* line = unit != nullptr ? dwarf_getsrc_die(unit, frame.offset - bias) : nullptr) {
      frame.file = full_path(unit, dwarf_linesrc(line, nullptr, nullptr));
      dwarf_lineno(line, &frame.line);
      std::vector<Dwarf_Die> inlined;
      find_inlined(*unit, frame.offset - bias, inlined);
      Dwarf_Files* files = nullptr;
      dwarf_getsrcfiles(unit, &files, nullptr);
      for (; !inlined.empty(); inlined.pop_back()) {
        Dwarf_Die* function = &inlined.back();
        const char* linkage_name = text_of(function, DW_AT_linkage_name);
        frame.function = demangled(linkage_name != nullptr ? linkage_name : text_of(function, DW_AT_name));
        frames.push_back(frame);
        frame.file = full_path(unit, dwarf_filesrc(files, number_of(function, DW_AT_call_file), nullptr, nullptr));
        frame.line = static_cast<int>(number_of(function, DW_AT_call_line));
      }
    }
    frame.function = symbol;
    frames.push_back(frame);
    return frames;
  }

 private:
  static constexpr Dwfl_Callbacks kCallbacks{.find_elf = dwfl_build_id_find_elf,
                                             .find_debuginfo = dwfl_standard_find_debuginfo,
                                             .section_address = dwfl_offline_section_address};

  // Clang writes no index of addresses, which libdw's own lookup needs.
  Dwarf_Die* find_unit(Dwarf_Addr address, Dwarf_Addr& bias) {
    Dwarf_Die* unit = dwfl_module_addrdie(module_, address, &bias);
    if (unit != nullptr && dwarf_haspc(unit, address - bias) == 1) return unit;
    unit = nullptr;
    while ((unit = dwfl_module_nextcu(module_, unit, &bias)) != nullptr && dwarf_haspc(unit, address - bias) != 1) {
    }
    return unit;
  }

  DwflSession session_;
  Dwfl_Module* module_ = nullptr;
  bool has_changed_ = false;
};

DwarfSymbolizer::DwarfSymbolizer() = default;
DwarfSymbolizer::~DwarfSymbolizer() = default;

std::vector<Frame> DwarfSymbolizer::resolve(const RawFrame& native_frame) {
  const auto [entry, is_new] = resolved_.try_emplace(native_frame);
  if (is_new) {
    std::unique_ptr<Binary>& binary = binaries_[{native_frame.file, native_frame.function}];
    if (!binary) binary = std::make_unique<Binary>(native_frame.file, native_frame.function);
    entry->second = binary->resolve(
        {.binary = native_frame.file.empty() ? "?" : native_frame.file, .offset = native_frame.position});
  }
  return entry->second;
}

std::string DwarfSymbolizer::explain_missing_lines(const std::string& binary) const {
  const auto found = binaries_.lower_bound({binary, ""});
  if (found == binaries_.end() || found->first.first != binary || found->second->is_readable()) {
    return fmt::format(
        "{} has no line information here. Compile it with -g, or only the file that you need: oddrank debug-build "
        "BUILD_DIR FILE",
        binary);
  }
  return fmt::format("{} {}, so its lines cannot be told", binary,
                     found->second->has_changed() ? "has changed since the run" : "cannot be read");
}

}  // namespace oddrank
