// As much of NCCL's interface as the hooks need. It has not changed since 2.18, so one build serves every version,
// with or without headers. header_check.cpp compares it with the real ones.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tracer/log/vocabulary.h"

namespace oddrank::nccl {

using Word = std::uintptr_t;
using Handle = void*;

enum Result : int {
  kSuccess,
  kUnhandledCudaError,
  kSystemError,
  kInternalError,
  kInvalidArgument,
  kInvalidUsage,
  kRemoteError,
  kInProgress,
};

constexpr bool is_accepted(Result result) { return result == kSuccess || result == kInProgress; }
// Whether NCCL refused the call outright. Any other error means that communication was tried and has failed.
constexpr bool is_refusal(Result result) {
  return result == kInvalidArgument || result == kInvalidUsage || result == kUnhandledCudaError;
}

struct UniqueId {
  std::array<char, 128> bytes;
};

struct BasicType {
  std::string_view name;
  std::uint64_t bytes;
};

inline constexpr std::array<BasicType, 12> kTypes{{{"i8", 1},
                                                   {"u8", 1},
                                                   {"i32", 4},
                                                   {"u32", 4},
                                                   {"i64", 8},
                                                   {"u64", 8},
                                                   {"f16", 2},
                                                   {"f32", 4},
                                                   {"f64", 8},
                                                   {"bf16", 2},
                                                   {"f8e4m3", 1},
                                                   {"f8e5m2", 1}}};

// Indexed by ncclRedOp_t. A higher value is a handle from ncclRedOpCreatePreMulSum, and may differ between ranks.
inline constexpr std::array kReductions{Reduction::kSum, Reduction::kProduct, Reduction::kMax, Reduction::kMin,
                                        Reduction::kAverage};

inline constexpr int kNoColor = -1;
inline constexpr int kShrinkAbort = 1;

}  // namespace oddrank::nccl
