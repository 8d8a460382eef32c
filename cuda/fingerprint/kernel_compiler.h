// Compiles the fingerprint kernels at run time.
#pragma once

#include <string>

namespace oddrank::cupti {

struct CompiledKernels {
  std::string image;    // for cuModuleLoadData
  std::string failure;  // why the image is empty, if it is
};

// Compiles the fingerprint kernel for a compute capability such as 90, with the job's NVRTC. That needs no CUDA
// compiler when oddrank is built, and suits any GPU that the job's own CUDA does.
CompiledKernels compile_fingerprint_kernels(int capability);

}  // namespace oddrank::cupti
