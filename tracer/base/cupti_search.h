// Where CUPTI is looked for, by the traced process and by `oddrank doctor`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <vector>

namespace oddrank::cupti {

// The records and callback ids that oddrank uses are the same throughout this range of CUDA versions.
inline constexpr unsigned kOldestCuda = 12;
inline constexpr unsigned kNewestCuda = 13;
inline constexpr const char* kNotFound =
    "libcupti.so.13 and libcupti.so.12 were not found. Add the folder to LD_LIBRARY_PATH";

// From CUDA 13 on, CUPTI's version begins with CUDA's. Before, it counted from 19 up through CUDA 12.
constexpr unsigned cuda_major_of(unsigned cupti_version) {
  constexpr unsigned kFirstOfCuda12 = 19;
  return cupti_version >= 10000 ? cupti_version / 10000 : cupti_version >= kFirstOfCuda12 ? 12 : 11;
}

// Says why oddrank cannot use this version of CUPTI. Returns an empty string if it can.
inline std::string objection_to(unsigned cupti_version) {
  const unsigned major = cuda_major_of(cupti_version);
  if (major >= kOldestCuda && major <= kNewestCuda) return "";
  return "the job has the CUPTI of CUDA " + std::to_string(major) + ", and oddrank knows those of CUDA 12 and 13";
}

// Names for dlopen, the best first. A driver serves no CUPTI that is newer than itself.
inline std::vector<std::string> library_candidates(unsigned driver_major) {
  std::vector<std::string> candidates;
  for (unsigned major = std::min(driver_major, kNewestCuda); major >= kOldestCuda; --major) {
    const std::string name = "libcupti.so." + std::to_string(major);
    candidates.push_back(name);
    for (const char* toolkit :
         std::array<const char*, 3>{std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"}) {
      if (toolkit == nullptr) continue;
      candidates.push_back(std::string(toolkit) + "/lib64/" + name);
      candidates.push_back(std::string(toolkit) + "/extras/CUPTI/lib64/" + name);
    }
  }
  return candidates;
}

}  // namespace oddrank::cupti
