// Brings the hooks on MPI 4, NCCL, CUDA and CUPTI into each binary as it is loaded, and in front of the functions that
// a program looks up by name, as ctypes and JAX do.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include "comm/mpi/entry_points.h"
#include "comm/nccl/entry_points.h"
#include "cuda/cupti/cupti_client.h"
#include "cuda/streams/runtime_hooks.h"
#include "tracer/hooking/hook_pool.h"
#include "tracer/hooking/symbols.h"

extern "C" [[gnu::visibility("hidden")]] void* oddrank_dlsym(void* handle, const char* name);

namespace oddrank {
namespace {

// The dlsym that the program would have called: the C library's, or another tool's hook.
constinit std::atomic<Dlsym> next_dlsym{nullptr};
constinit std::atomic<pid_t> first_process{0};

bool is_dlsym(const char* name) { return index_in(std::array{Import{"dlsym"}}, name) == 0; }

void* hook_for_dlsym(const Import& import) {
  const bool is_usual = import.target == nullptr || import.target == reinterpret_cast<void*>(next_dlsym.load());
  return is_usual ? reinterpret_cast<void*>(&oddrank_dlsym) : nullptr;
}

constexpr std::array kFamilies{
    HookFamily{is_dlsym, hook_for_dlsym},      HookFamily{mpi::wraps, mpi::hook_for},
    HookFamily{nccl::wraps, nccl::hook_for},   HookFamily{device::wraps, device::hook_for},
#ifdef ODDRANK_HAS_CUPTI
    HookFamily{cupti::wraps, cupti::hook_for},
#endif
};

const HookFamily* family_of(const char* name) {
  const auto* family =
      std::find_if(kFamilies.begin() + 1, kFamilies.end(), [&](const HookFamily& one) { return one.wraps(name); });
  return family != kFamilies.end() ? family : nullptr;
}

[[gnu::constructor]] void hook_new_binaries() {
  const int saved_errno = errno;
  if (next_dlsym.load() == nullptr) {
    first_process = getpid();
    next_dlsym = reinterpret_cast<Dlsym>(resolve_globally({"dlsym"}));
  }
  redirect_new_imports(kFamilies);
  errno = saved_errno;
}

// What RTLD_DEFAULT means depends on the caller: the global scope and its own libraries, in an order that RTLD_DEEPBIND
// reverses. If the two disagree, only the C library knows the answer, and this returns null.
void* find_for(const void* caller, void* handle, const char* name) {
  void* found = next_dlsym.load()(handle, name);
  void* own = handle == RTLD_DEFAULT ? find_beside(caller, name) : nullptr;
  if (found == nullptr || own == nullptr) return found != nullptr ? found : own;
  return found == own ? found : nullptr;
}

void* look_up_and_hook(void* handle, const char* name) {
  void* found = find_for(__builtin_return_address(0), handle, name);
  void* hook = found != nullptr ? family_of(name)->hook_for({.name = name, .target = found}) : nullptr;
  return hook != nullptr ? hook : found;
}

}  // namespace

extern "C" [[gnu::used, gnu::visibility("hidden")]] Dlsym oddrank_choose_dlsym(void* handle, const char* name,
                                                                               const void* caller) {
  // A tool that asks for the next definition has been called by a hook already.
  if (handle == RTLD_NEXT || name == nullptr) return next_dlsym;
  // Hooks binaries that never call __gmon_start__. A forked child skips this: its list of binaries may stay locked.
  if (handle != RTLD_DEFAULT && getpid() == first_process) hook_new_binaries();
  const bool is_hooked =
      family_of(name) != nullptr && (handle != RTLD_DEFAULT || find_for(caller, handle, name) != nullptr);
  return is_hooked ? look_up_and_hook : next_dlsym.load();
}

// The start-up code of nearly every binary calls this, for the sake of gprof: once the binary and all that came with
// it are relocated, and before its constructors. A hook on dlopen would change where libraries are looked for.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] void __gmon_start__() { hook_new_binaries(); }

}  // namespace oddrank

// The C library looks at dlsym's return address to tell the caller's scope, so it has to be reached by a jump.
#if defined(__x86_64__)
asm(R"(
  .text
  .globl oddrank_dlsym
  .hidden oddrank_dlsym
  .type oddrank_dlsym, @function
oddrank_dlsym:
  .cfi_startproc
  endbr64
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  mov 24(%rsp), %rdx
  call oddrank_choose_dlsym
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
  .cfi_endproc
  .size oddrank_dlsym, . - oddrank_dlsym
)");
#elif defined(__aarch64__)
asm(R"(
  .text
  .globl oddrank_dlsym
  .hidden oddrank_dlsym
  .type oddrank_dlsym, %function
oddrank_dlsym:
  .cfi_startproc
  hint 34
  stp x29, x30, [sp, -32]!
  .cfi_adjust_cfa_offset 32
  .cfi_rel_offset x30, 8
  stp x0, x1, [sp, 16]
  mov x2, x30
  bl oddrank_choose_dlsym
  mov x16, x0
  ldp x0, x1, [sp, 16]
  ldp x29, x30, [sp], 32
  .cfi_adjust_cfa_offset -32
  .cfi_restore x30
  br x16
  .cfi_endproc
  .size oddrank_dlsym, . - oddrank_dlsym
)");
#endif
