#include "cuda/fingerprint/kernel_compiler.h"

#include <dlfcn.h>

#include <array>

#include "tracer/base/cupti_search.h"
#include "tracer/hooking/symbols.h"

namespace oddrank::cupti {
namespace {

constexpr const char* kSource =
#include "fingerprint_source.inc"
    ;

void* find_nvrtc() {
  if (void* loaded = find_next_definition("nvrtcCreateProgram", "libnvrtc.")) return loaded;
  for (unsigned major = kNewestCuda; major >= kOldestCuda; --major) {
    if (void* opened = dlopen(("libnvrtc.so." + std::to_string(major)).c_str(), RTLD_NOW | RTLD_LOCAL))
      return plain_dlsym()(opened, "nvrtcCreateProgram");
  }
  return nullptr;
}

}  // namespace

CompiledKernels compile_fingerprint_kernels(int capability) {
  void* nvrtc = find_nvrtc();
  if (nvrtc == nullptr) return {.failure = "libnvrtc was not found"};
  const auto call = [&]<class... Arguments>(const std::string& name, Arguments... arguments) {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(find_beside(nvrtc, name.c_str()));
    return function != nullptr && function(arguments...) == 0;
  };
  void* program = nullptr;
  if (!call("nvrtcCreateProgram", &program, kSource, "fingerprint.cu", 0, nullptr, nullptr))
    return {.failure = "NVRTC failed"};
  const auto fetch = [&](const std::string& what) {
    std::size_t bytes = 0;
    std::string text(call("nvrtcGet" + what + "Size", program, &bytes) ? bytes : 0, '\0');
    return call("nvrtcGet" + what, program, text.data()) ? text : "";
  };
  const std::string architecture = "--gpu-architecture=sm_" + std::to_string(capability);
  const std::array options{architecture.c_str(), "--std=c++17", "--device-as-default-execution-space"};
  CompiledKernels result;
  if (call("nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data()))
    result.image = fetch("CUBIN");
  if (result.image.empty())
    result.failure = std::string("NVRTC failed: ") + fetch("ProgramLog").c_str();  // NOLINT: it ends with a zero.
  call("nvrtcDestroyProgram", &program);
  return result;
}

}  // namespace oddrank::cupti
