#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "tests/standins/nccl_state.h"

namespace standin {
namespace {

using Posts = std::vector<Post>;

// What every member has posted, or nothing if the communicator was aborted.
std::optional<Posts> exchange(ncclComm_t communicator, Post own) {
  auto& boards = communicator->shared->on_host;
  const std::uint64_t number = boards[communicator->rank].posted;
  boards[communicator->rank].add(own);
  Posts posts;
  for (int rank = 0; rank < communicator->size; ++rank) {
    if (!wait_until(communicator, [&] { return boards[rank].posted > number; })) return std::nullopt;
    posts.push_back(boards[rank].at(number));
  }
  return posts;
}

ncclResult_t join(ncclComm_t communicator) {
  const int file = open((".nccl-" + communicator->name).c_str(), O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, sizeof(Shared)) != 0) return ncclSystemError;
  communicator->shared =
      static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  const char* host = std::getenv("NCCL_HOSTID");
  const auto posts = exchange(communicator, {std::hash<std::string>()(host != nullptr ? host : ""),
                                             static_cast<std::uint64_t>(communicator->device)});
  if (!posts) return ncclInternalError;
  for (const Post& post : *posts) {
    const auto is_same = [&](const Post& other) { return other.what == post.what && other.value == post.value; };
    if (std::ranges::count_if(*posts, is_same) > 1 && setting("STANDIN_ALLOW_SHARING", 0) == 0) return ncclInvalidUsage;
  }
  load_plugin(communicator);
  return ncclSuccess;
}

ncclComm_t create(std::string name, int size, int rank, int device, const ncclConfig_t* config,
                  ncclComm_t parent = nullptr) {
  const bool is_set = config != nullptr && config->blocking != NCCL_CONFIG_UNDEF_INT;
  return new ncclComm{std::move(name), size, rank, device,
                      is_set ? config->blocking != 0 : parent == nullptr || parent->is_blocking};
}

ncclResult_t start(ncclComm_t* handle, ncclComm_t communicator) {
  if (handle == nullptr || communicator->rank < 0 || communicator->rank >= communicator->size ||
      communicator->size > kMaxRanks)
    return ncclInvalidArgument;
  cuInit(0);
  *handle = communicator;
  return run_job(communicator, [=] { return join(communicator); });
}

// A child's handle is written only once it is ready.
ncclResult_t finish_child(ncclComm_t* handle, ncclComm_t child) {
  const ncclResult_t result = join(child);
  if (result == ncclSuccess) __atomic_store_n(handle, child, __ATOMIC_RELEASE);
  return result;
}

ncclResult_t meet(ncclComm_t communicator) {
  return run_job(communicator, [=] { return exchange(communicator, {}) ? ncclSuccess : ncclInternalError; });
}

template <class T>
ncclResult_t give(ncclComm_t communicator, T* result, T value) {
  if (communicator->state == ncclInProgress) return communicator->state = ncclInvalidArgument;
  *result = value;
  return ncclSuccess;
}

}  // namespace

bool wait_until(ncclComm_t communicator, const std::function<bool()>& is_done) {
  while (!is_done()) {
    if (communicator->is_aborted) return false;
    usleep(200);
  }
  return true;
}

}  // namespace standin

using namespace standin;

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage      ? "invalid usage"
         : result == ncclInvalidArgument ? "invalid argument"
                                         : "error of the stand-in";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  static std::atomic<int> count{0};
  *uniqueId = {};
  std::snprintf(uniqueId->internal, sizeof uniqueId->internal, "%d-%d", getpid(), ++count);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t* config) {
  return start(comm, create(commId.internal, nranks, rank, current_device(), config));
}

// As in NCCL, some entry points go through others.
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return ncclCommInitRankConfig(comm, nranks, commId, rank, nullptr);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comm, int ndev, const int* devlist) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclGroupStart();
  for (int rank = 0; rank < ndev; ++rank)
    start(comm + rank, create(id.internal, ndev, rank, devlist != nullptr ? devlist[rank] : rank, nullptr));
  return ncclGroupEnd();
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config) {
  *newcomm = nullptr;
  ncclComm_t child = create(comm->name + "." + std::to_string(++comm->children) + "c" + std::to_string(color), 0, 0,
                            comm->device, config, comm);
  return run_job(comm, [=] {
    const Post own{static_cast<std::uint64_t>(color), static_cast<std::uint64_t>(key) * kMaxRanks + comm->rank};
    for (const Post& post : exchange(comm, own).value_or(Posts{})) {
      child->size += post.what == own.what ? 1 : 0;
      child->rank += post.what == own.what && post.value < own.value ? 1 : 0;
    }
    return color != NCCL_SPLIT_NOCOLOR ? finish_child(newcomm, child) : ncclSuccess;
  });
}

extern "C" {

ncclResult_t ncclCommInitRankScalable(ncclComm_t* newcomm, int nranks, int myrank, int /*nId*/, ncclUniqueId* commIds,
                                      ncclConfig_t* config) {
  return ncclCommInitRankConfig(newcomm, nranks, commIds[0], myrank, config);
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount, ncclComm_t* newcomm,
                            ncclConfig_t* config, int shrinkFlags) {
  *newcomm = nullptr;
  comm->is_aborted = shrinkFlags != 0;
  const auto below = std::count_if(excludeRanksList, excludeRanksList + excludeRanksCount,
                                   [&](int rank) { return rank < comm->rank; });
  ncclComm_t child = create(comm->name + "s" + std::to_string(excludeRanksList[0]), comm->size - excludeRanksCount,
                            comm->rank - static_cast<int>(below), comm->device, config, comm);
  return run_job(comm, [=] { return finish_child(newcomm, child); });
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* uniqueId) {
  *uniqueId = {};
  (comm->name + "g").copy(uniqueId->internal, sizeof uniqueId->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId* uniqueId, int rank, ncclComm_t* newcomm,
                          ncclConfig_t* config) {
  return start(newcomm, comm != nullptr ? create(comm->name + "g", nRanks, comm->rank, comm->device, config, comm)
                                        : create(uniqueId->internal, nRanks, rank, current_device(), config));
}

ncclResult_t ncclCommRegister(ncclComm_t /*comm*/, void* buff, size_t /*size*/, void** handle) {
  *handle = buff;
  return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t /*comm*/, void* /*handle*/) { return ncclSuccess; }
ncclResult_t ncclMemAlloc(void** ptr, size_t size) {
  return cuMemAlloc(reinterpret_cast<CUdeviceptr*>(ptr), size) == CUDA_SUCCESS ? ncclSuccess : ncclUnhandledCudaError;
}
ncclResult_t ncclMemFree(void* ptr) {
  return cuMemFree(reinterpret_cast<CUdeviceptr>(ptr)) == CUDA_SUCCESS ? ncclSuccess : ncclUnhandledCudaError;
}
ncclResult_t ncclCommSuspend(ncclComm_t comm, int /*flags*/) { return meet(comm); }
ncclResult_t ncclCommResume(ncclComm_t comm) { return meet(comm); }
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) { return give(comm, count, comm->size); }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) { return give(comm, rank, comm->rank); }
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) { return give(comm, device, comm->device); }

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  *asyncError = comm->state;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  wait_until(comm, [&] { return comm->running == 0; });
  return ncclSuccess;
}

// The communicator is never freed, since a kernel may still be looking at it.
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  ncclCommFinalize(comm);
  unload_plugin(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm != nullptr) comm->is_aborted = true;
  return ncclCommDestroy(comm);
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* /*scalar*/, ncclDataType_t /*datatype*/,
                                      ncclScalarResidence_t /*residence*/, ncclComm_t comm) {
  *op = static_cast<ncclRedOp_t>(ncclNumOps + 1 + comm->rank);
  return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t /*op*/, ncclComm_t /*comm*/) { return ncclSuccess; }
