// Where CUPTI is looked for, by the traced process and by `oddrank doctor`.
#pragma once

#include <array>
#include <cstdlib>
#include <string>
#include <vector>

namespace oddrank::cupti {

// From CUDA 13 on, CUPTI's version begins with CUDA's. Before, it counted up to 29 through CUDA 12.
constexpr unsigned cuda_major_of(unsigned cupti_version) {
  constexpr unsigned kFirstOfCuda12 = 18;
  return cupti_version >= 10000 ? cupti_version / 10000 : cupti_version >= kFirstOfCuda12 ? 12 : 11;
}

// Names for dlopen, the best first. The bare one also finds a copy that is loaded already.
inline std::vector<std::string> library_candidates(unsigned cuda_major) {
  const std::string name = "libcupti.so." + std::to_string(cuda_major);
  std::vector<std::string> candidates{name};
  for (const char* toolkit :
       std::array<const char*, 3>{std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"}) {
    if (toolkit == nullptr) continue;
    candidates.push_back(std::string(toolkit) + "/lib64/" + name);
    candidates.push_back(std::string(toolkit) + "/extras/CUPTI/lib64/" + name);
  }
  return candidates;
}

}  // namespace oddrank::cupti
