#include "tracer/recorder/native_stack.h"

#include <unistd.h>
#include <unwind.h>

#include <climits>
#include <cstring>
#include <span>

#include "tracer/base/build_id.h"
#include "tracer/hooking/loaded_objects.h"

namespace oddrank {
namespace {

std::array<char, PATH_MAX> executable_path;
std::array<char, PATH_MAX> initial_folder;
std::uintptr_t own_begin = 0;
std::uintptr_t own_bytes = 0;

struct Unwinding {
  std::span<NativeFrame> frames;
  std::size_t count = 0;
  std::uintptr_t inner_stack = 0;
};

// The callee keeps its return address somewhere in its frame: at the very top on x86-64.
const std::uintptr_t* find_slot(std::uintptr_t low, std::uintptr_t high, std::uintptr_t return_address) {
  constexpr std::uintptr_t kLargestFrame = 1U << 24;
  if (low == 0 || high - low > kLargestFrame) return nullptr;
  for (std::uintptr_t place = high - sizeof place; place >= low; place -= sizeof place) {
    const auto* slot = reinterpret_cast<const std::uintptr_t*>(place);
    if (*slot == return_address) return slot;
  }
  return nullptr;
}

_Unwind_Reason_Code visit_frame(_Unwind_Context* context, void* data) {
  auto& state = *static_cast<Unwinding*>(data);
  int was_interrupted = 0;
  const std::uintptr_t resume_address = _Unwind_GetIPInfo(context, &was_interrupted);
  if (resume_address == 0) return _URC_END_OF_STACK;
  const std::uintptr_t stack = _Unwind_GetCFA(context);
  if (was_interrupted != 0) {
    state.count = 0;  // The frames so far belong to the signal handler.
    state.frames[state.count++] = {resume_address, nullptr};
  } else if (state.count != 0 || resume_address - own_begin >= own_bytes) {
    state.frames[state.count++] = {resume_address - 1, find_slot(state.inner_stack, stack, resume_address)};
  }
  state.inner_stack = stack;
  return state.count == state.frames.size() ? _URC_END_OF_STACK : _URC_NO_REASON;
}

void append(std::span<char> text, std::string_view suffix) {
  const std::size_t length = std::strlen(text.data());
  text[length + suffix.copy(text.data() + length, text.size() - length - 1)] = '\0';
}

void read_build_id(const dl_phdr_info& object, std::span<char> text) {
  for (const ProgramHeader& segment : segments_of(object)) {
    if (segment.p_type != PT_NOTE) continue;
    const auto padded = [&](std::size_t bytes) {
      const std::size_t alignment = segment.p_align == 8 ? 8 : 4;
      return (bytes + alignment - 1) / alignment * alignment;
    };
    const auto* notes = reinterpret_cast<const unsigned char*>(object.dlpi_addr + segment.p_vaddr);
    for (std::size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + offset);
      const std::size_t description = offset + padded(sizeof *note + note->n_namesz);
      if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof "GNU") {
        spell_build_id({notes + description, note->n_descsz}, text);
        return;
      }
      offset = description + padded(note->n_descsz);
    }
  }
}

}  // namespace

std::size_t unwind(std::span<NativeFrame> frames) {
  Unwinding state{frames};
  _Unwind_Backtrace(visit_frame, &state);
  return state.count;
}

void NativeLocation::prepare() {
  if (readlink("/proc/self/exe", executable_path.data(), executable_path.size() - 1) < 0) executable_path[0] = '\0';
  if (getcwd(initial_folder.data(), initial_folder.size()) == nullptr) initial_folder[0] = '\0';
  any_loaded_object([](const dl_phdr_info& object) {
    if (!holds(object, reinterpret_cast<std::uintptr_t>(&visit_frame))) return false;
    own_begin = object.dlpi_addr;
    for (const ProgramHeader& segment : segments_of(object)) {
      if (segment.p_type == PT_LOAD) own_bytes = segment.p_vaddr + segment.p_memsz;
    }
    return true;
  });
}

NativeLocation::NativeLocation(std::uintptr_t address) : offset_(address) {
  any_loaded_object([&](const dl_phdr_info& object) {
    if (!holds(object, address)) return false;
    const std::string_view name = object.dlpi_name;
    if (!name.starts_with('/') && name.find('/') != std::string_view::npos) {
      append(path_, initial_folder.data());
      append(path_, "/");
    }
    append(path_, name.empty() ? executable_path.data() : name);
    read_build_id(object, build_id_);
    offset_ = address - object.dlpi_addr;
    return true;
  });
}

FrameView NativeLocation::view() const { return {FrameKind::kNative, path_.data(), build_id_.data(), offset_}; }

}  // namespace oddrank
