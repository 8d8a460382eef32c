// Making, changing and ending communicators.
#include <utility>

#include "tests/gpu/job.h"

namespace communicators {
namespace {

void same_device() {
  if (is_odd()) use_device(0);
  finish({connect_all()});
}

void joining(int members, int place) {
  ncclComm_t world = nullptr;
  CHECK(ncclCommInitRank(&world, members, share_id(), place));  // other_size same_place
  finish({world});
}

void other_id() {
  ncclUniqueId id = share_id();
  if (is_odd()) CHECK(ncclGetUniqueId(&id));
  ncclComm_t world = nullptr;
  CHECK(ncclCommInitRank(&world, size, id, rank));  // other_id
  finish({world});
}

ncclComm_t connect_without_blocking(ncclConfig_t& config) {
  config.blocking = 0;
  ncclComm_t world = nullptr;
  const ncclResult_t started = ncclCommInitRankConfig(&world, size, share_id(), rank, &config);
  settle(world, started);
  return world;
}

void finish_without_blocking(std::initializer_list<ncclComm_t> communicators) {
  CHECK(cudaDeviceSynchronize());
  for (ncclComm_t communicator : communicators) {
    settle(communicator, ncclCommFinalize(communicator));
    CHECK(ncclCommDestroy(communicator));
  }
}

// From NCCL 2.30 on, the split returns success while it is still in progress.
ncclComm_t copy_without_blocking(ncclComm_t world, ncclConfig_t& config) {
  static ncclComm_t copy = nullptr;
  const ncclResult_t started = ncclCommSplit(world, 0, rank, &copy, &config);  // late_split
  settle(world, started == ncclSuccess ? ncclInProgress : started);
  settle(copy, ncclInProgress);
  return copy;
}

void nonblocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t world = connect_without_blocking(config);
  ncclComm_t copy = copy_without_blocking(world, config);
  settle(copy, ncclAllReduce(data, data, 8, ncclFloat, is_odd() ? ncclMin : ncclSum, copy, stream));  // nonblocking
  finish_without_blocking({copy, world});
}

void late_split() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t world = connect_without_blocking(config);
  if (rank == 1) usleep(is_faulty ? 60'000'000 : 1'200'000);
  finish_without_blocking({copy_without_blocking(world, config), world});
}

// Only events tell that the large sends have started, and so are not being buffered.
void nonblocking_ring() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t world = connect_without_blocking(config);
  exchange(world, 8);
  if (!is_faulty) CHECK(ncclGroupStart());
  settle(world, ncclSend(data, kLarge, ncclFloat, (rank + 1) % size, world, stream));  // nonblocking_ring
  settle(world, ncclRecv(data + kLarge, kLarge, ncclFloat, (rank + size - 1) % size, world, stream));
  if (!is_faulty) settle(world, ncclGroupEnd());
  finish_without_blocking({world});
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 0)
// The newcomer comes first, and its log is read before any that links the new communicator to the old.
void resize() {
  ncclComm_t world = connect_and_warm();
  ncclComm_t smaller = nullptr;
  ncclComm_t larger = nullptr;
  ncclUniqueId id{};
  int last = size - 1;
  if (rank != last) CHECK(ncclCommShrink(world, &last, 1, &smaller, nullptr, 0));
  if (rank != last) SUM(8, smaller, stream);
  if (rank == 0) CHECK(ncclCommGetUniqueId(smaller, &id));
  id = share_id(&id);
  if (rank != last) usleep(200000);
  CHECK(ncclCommGrow(smaller, size, rank == last ? &id : nullptr, rank == last ? last : -1, &larger, nullptr));
  CHECK(ncclAllReduce(data, data, 8, ncclFloat, is_odd() ? ncclMin : ncclSum, larger, stream));  // resize
  finish({larger, smaller, world});
}
const bool has_resize = add_scenarios({{"resize", resize}});
#endif

void destroy_order() {
  std::array communicators{connect_and_warm(), connect_and_warm()};
  if (is_odd()) std::swap(communicators[0], communicators[1]);
  finish({communicators[0], communicators[1]});
}

void aborted() {
  ncclComm_t world = connect_and_warm();
  if (!is_odd()) SUM(8, world, stream);  // aborted
  usleep(300000);
  if (!is_faulty) CHECK(cudaStreamSynchronize(stream));
  CHECK(ncclCommAbort(world));
}

// The last rank drops out, and the others go on without it.
void shrink_after_loss() {
  ncclComm_t world = connect_and_warm();
  int last = size - 1;
  if (rank == last) return CHECK(ncclCommAbort(world));
  ncclComm_t smaller = nullptr;
  CHECK(ncclCommShrink(world, &last, 1, &smaller, nullptr, NCCL_SHRINK_ABORT));
  SUM(8, smaller, stream);
  finish({smaller});
  CHECK(ncclCommAbort(world));
}

// The device has no communicator in between, and a program may reset it then.
void again() {
  for (int round = 0; round < 2; ++round) on_world([](ncclComm_t world) { SUM(8, world, stream); });
  CHECK(cudaDeviceReset());
}

const bool is_listed = add_scenarios({
    {"same_device", same_device},
    {"other_size", [] { joining(is_odd() ? size + 1 : size, rank); }},
    {"same_place", [] { joining(size, is_odd() ? 0 : rank); }},
    {"other_id", other_id},
    {"nonblocking", nonblocking},
    {"late_split", late_split},
    {"nonblocking_ring", nonblocking_ring},
    {"destroy_order", destroy_order},
    {"aborted", aborted},
    {"shrink_after_loss", shrink_after_loss},
    {"again", again},
});

}  // namespace
}  // namespace communicators
