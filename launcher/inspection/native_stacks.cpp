#include "launcher/inspection/native_stacks.h"

#include <thread>

#include "launcher/inspection/paused_thread.h"

namespace oddrank {
namespace {

constexpr std::size_t kMaxFrames = 64;
constexpr Dwfl_Callbacks kProcessCallbacks{.find_elf = dwfl_linux_proc_find_elf,
                                           .find_debuginfo = dwfl_standard_find_debuginfo};

int add_frame(Dwfl_Frame* frame, void* data) {
  auto& stack = *static_cast<RawStack*>(data);
  Dwarf_Addr address = 0;
  bool is_exact = false;
  if (!dwfl_frame_pc(frame, &address, &is_exact)) return DWARF_CB_ABORT;
  if (!is_exact) --address;
  Dwfl_Module* module = dwfl_addrmodule(dwfl_thread_dwfl(dwfl_frame_thread(frame)), address);
  Dwarf_Addr bias = 0;
  if (module != nullptr && dwfl_module_getelf(module, &bias) != nullptr) {
    const char* name = dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    stack.push_back({FrameKind::kNative, name, build_id_of(module), address - bias});
  } else {
    stack.push_back({FrameKind::kNative, "", "", address});
  }
  return stack.size() < kMaxFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
}

}  // namespace

NativeStacks::NativeStacks(pid_t process)
    : session_(begin_dwfl(kProcessCallbacks)),
      is_attached_(dwfl_linux_proc_report(session_.get(), process) == 0 &&
                   dwfl_report_end(session_.get(), nullptr, nullptr) == 0 &&
                   dwfl_linux_proc_attach(session_.get(), process, true) == 0) {}

std::map<ThreadId, RawStack> NativeStacks::take(ThreadId only) {
  struct Request {
    ThreadId only;
    std::map<ThreadId, RawStack> stacks;
  } request{only, {}};
  const auto add_thread = [](Dwfl_Thread* thread, void* data) -> int {
    auto& [wanted, stacks] = *static_cast<Request*>(data);
    const auto id = static_cast<ThreadId>(dwfl_thread_tid(thread));
    if (wanted != 0 && wanted != id) return DWARF_CB_OK;
    RawStack stack;
    if (const PausedThread paused(dwfl_thread_tid(thread)); paused) dwfl_thread_getframes(thread, add_frame, &stack);
    if (!stack.empty()) stacks[id] = std::move(stack);
    return DWARF_CB_OK;
  };
  // The end of the tracing thread lets go of all that it still traces.
  if (is_attached_) std::thread([&] { dwfl_getthreads(session_.get(), add_thread, &request); }).join();
  return std::move(request.stacks);
}

std::optional<std::uint64_t> NativeStacks::find_in_libc(std::string_view function) {
  struct Search {
    std::string_view function;
    std::optional<std::uint64_t> address;
  } search{function, {}};
  const auto look_into = [](Dwfl_Module* module, void**, const char* path, Dwarf_Addr, void* data) -> int {
    auto& [wanted, address] = *static_cast<Search*>(data);
    const std::string_view name = std::string_view(path).substr(std::string_view(path).rfind('/') + 1);
    if (!name.starts_with("libc.so") && !name.starts_with("libc-") && !name.starts_with("libdl")) return DWARF_CB_OK;
    for (int index = 0; index < dwfl_module_getsymtab(module) && !address; ++index) {
      GElf_Sym symbol{};
      GElf_Addr value = 0;
      const char* found = dwfl_module_getsym_info(module, index, &symbol, &value, nullptr, nullptr, nullptr);
      const std::string_view plain = found != nullptr ? found : "";
      if (plain.substr(0, plain.find('@')) == wanted && symbol.st_shndx != SHN_UNDEF) address = value;
    }
    return address ? DWARF_CB_ABORT : DWARF_CB_OK;
  };
  dwfl_getmodules(session_.get(), look_into, &search, 0);
  return search.address;
}

}  // namespace oddrank
