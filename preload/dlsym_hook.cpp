// Puts hooks in front of functions that a program looks up by name, as ctypes and JAX do.
#include <dlfcn.h>

#include <string>
#include <string_view>

#include "comm/nccl/entry_points.h"
#include "comm/nccl/plugin.h"
#include "cuda/cupti_client.h"
#include "tracer/device/runtime_hooks.h"
#include "tracer/recorder/symbols.h"

namespace oddrank {
namespace {

// Sanitizers call dlsym before they can serve any other function of the C library.
bool begins_with(const char* text, std::string_view prefix) {
  for (const char letter : prefix) {
    if (*text++ != letter) return false;
  }
  return true;
}

// Fails as the C library does, so that dlerror has something to say.
void* fail(void* handle, const char* name) { return plain_dlsym()(handle, (std::string(name) + " ").c_str()); }

void* look_up_plugin(void* handle, const char* name) {
  if (plain_dlsym()(handle, "oddrank_recorder") == nullptr) return plain_dlsym()(handle, name);
  static void* const displaced = nccl::find_displaced_plugin();
  return plain_dlsym()(displaced != nullptr ? displaced : handle, name);
}

void* look_up(void* handle, const char* name) {
  if (begins_with(name, "ncclProfiler_v")) return look_up_plugin(handle, name);
  void* found = plain_dlsym()(handle, name);
  if (found == nullptr) return nullptr;
  // An exported hook must not make a library seem present.
  if (is_own_address(found))
    return find_next_definition(name, name[0] == 'n' ? "libnccl" : "libcupti") != nullptr ? found : fail(handle, name);
  if (begins_with(name, "nccl")) return nccl::substitute_function(name, found);
  if (begins_with(name, "cuda")) return device::substitute_runtime_function(name, found);
#ifdef ODDRANK_HAS_CUPTI
  cupti::yield_if_claimed_by(name);
#endif
  return found;
}

}  // namespace

extern "C" [[gnu::used, gnu::visibility("hidden")]] Dlsym oddrank_choose_dlsym(void* handle, const char* name) {
  if (handle == RTLD_NEXT || name == nullptr) return plain_dlsym();
  const bool may_be_exported = begins_with(name, "nccl") || begins_with(name, "cupti");
  if (handle != RTLD_DEFAULT) return may_be_exported || begins_with(name, "cuda") ? look_up : plain_dlsym();
  // What RTLD_DEFAULT means depends on the caller, except for the names that this library hides.
  return may_be_exported && is_own_address(plain_dlsym()(handle, name)) ? look_up : plain_dlsym();
}

}  // namespace oddrank

// The C library looks at dlsym's return address to tell the caller's scope, so it has to be reached by a jump.
#if defined(__x86_64__)
asm(R"(
  .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call oddrank_choose_dlsym
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
  .cfi_endproc
  .size dlsym, . - dlsym
)");
#elif defined(__aarch64__)
asm(R"(
  .text
  .globl dlsym
  .type dlsym, %function
dlsym:
  .cfi_startproc
  hint 34
  stp x29, x30, [sp, -32]!
  .cfi_adjust_cfa_offset 32
  .cfi_rel_offset x30, 8
  stp x0, x1, [sp, 16]
  bl oddrank_choose_dlsym
  mov x16, x0
  ldp x0, x1, [sp, 16]
  ldp x29, x30, [sp], 32
  .cfi_adjust_cfa_offset -32
  .cfi_restore x30
  br x16
  .cfi_endproc
  .size dlsym, . - dlsym
)");
#endif
