// Compiled where NCCL's and CUDA's headers are found. It fails if the hooks' idea of an interface is wrong.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <tuple>
#include <type_traits>

#include "comm/nccl/handlers.h"
#include "cuda/streams/driver.h"

namespace oddrank::nccl {
namespace {

static_assert(sizeof(ncclResult_t) == sizeof(Result) && sizeof(ncclUniqueId) == sizeof(UniqueId));
static_assert(+ncclUnhandledCudaError == +kUnhandledCudaError && +ncclInvalidArgument == +kInvalidArgument &&
              +ncclInvalidUsage == +kInvalidUsage && +ncclInProgress == +kInProgress);
static_assert(kTypes[ncclInt8].name == "i8" && kTypes[ncclUint8].name == "u8" && kTypes[ncclInt32].name == "i32" &&
              kTypes[ncclUint32].name == "u32" && kTypes[ncclInt64].name == "i64" && kTypes[ncclUint64].name == "u64" &&
              kTypes[ncclFloat16].name == "f16" && kTypes[ncclFloat32].name == "f32" &&
              kTypes[ncclFloat64].name == "f64" && kTypes[ncclBfloat16].name == "bf16");
static_assert(kReductions[ncclSum] == Reduction::kSum && kReductions[ncclProd] == Reduction::kProduct &&
              kReductions[ncclMax] == Reduction::kMax && kReductions[ncclMin] == Reduction::kMin &&
              kReductions[ncclAvg] == Reduction::kAverage && kReductions.size() == ncclNumOps);
static_assert(NCCL_SPLIT_NOCOLOR == kNoColor);
#ifdef NCCL_SHRINK_ABORT
static_assert(NCCL_SHRINK_ABORT == kShrinkAbort);
#endif
static_assert(cudaSuccess == device::kSuccess && cudaErrorNotReady == device::kNotReady && cudaMemcpyDeviceToHost == 2);
static_assert(CUDA_SUCCESS == device::kSuccess && CUDA_ERROR_NOT_READY == device::kNotReady &&
              CU_EVENT_DISABLE_TIMING == device::kDisableTiming &&
              CU_STREAM_CAPTURE_MODE_RELAXED == device::kRelaxedCapture && CU_STREAM_CAPTURE_STATUS_NONE == 0);

template <class... Arguments>
constexpr bool takes_words(ncclResult_t (* /*function*/)(Arguments...), std::size_t count) {
  return sizeof...(Arguments) == count &&
         ((sizeof(Arguments) <= sizeof(Word)) && ...);  // NOLINT(bugprone-sizeof-expression)
}

template <Op kOp, std::size_t kCountAt, class... Arguments>
constexpr bool is_transfer(ncclResult_t (* /*function*/)(Arguments...)) {
  using All = std::tuple<Arguments...>;
  constexpr std::size_t kPeerAt = kCountAt + (reduces(kOp) ? 3 : 2);
  constexpr std::size_t kCommunicatorAt = kPeerAt + (names_peer(kOp) ? 1 : 0);
  return sizeof...(Arguments) <= 9 && std::is_same_v<std::tuple_element_t<kCountAt, All>, std::size_t> &&
         std::is_same_v<std::tuple_element_t<kCountAt + 1, All>, ncclDataType_t> &&
         reduces(kOp) == std::is_same_v<std::tuple_element_t<kCountAt + 2, All>, ncclRedOp_t> &&
         names_peer(kOp) == std::is_same_v<std::tuple_element_t<kPeerAt, All>, int> &&
         std::is_same_v<std::tuple_element_t<kCommunicatorAt, All>, ncclComm_t> &&
         std::is_same_v<std::tuple_element_t<kCommunicatorAt + 1, All>, cudaStream_t>;
}

template <class... Rest>
constexpr bool takes_id(ncclResult_t (* /*function*/)(ncclComm_t*, int, ncclUniqueId, int, Rest...)) {
  return sizeof...(Rest) <= 1;
}

// The build lists, in declared_functions.def, those lines of entry_points.def that this nccl.h knows.
#define TRANSFER(name, op, count_at) static_assert(is_transfer<Op::op, count_at>(::name), #name);
#define HOOK(name, handler, count) static_assert(takes_words(::name, count), #name);
#define WITH_ID(name) static_assert(takes_id(::name), #name);
#include "declared_functions.def"
#undef HOOK
#undef WITH_ID
#undef TRANSFER

}  // namespace
}  // namespace oddrank::nccl
