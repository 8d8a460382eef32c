// Calls that differ between ranks.
#include <thread>
#include <vector>

#include "tests/gpu/job.h"

namespace mismatches {
namespace {

void operation() {
  on_world([](ncclComm_t world) {
    if (is_odd()) {
      CHECK(ncclBcast(data, 8, ncclFloat, 0, world, stream));  // operation
    } else {
      SUM(8, world, stream);
    }
  });
}

void count() {
  on_world([](ncclComm_t world) { SUM(is_odd() ? kLarge / 2 : kLarge, world, stream); });  // count
}

void type() {
  on_world([](ncclComm_t world) {
    CHECK(ncclAllReduce(data, data, 8, is_odd() ? ncclInt32 : ncclFloat, ncclSum, world, stream));  // type
  });
}

void reduction() {
  on_world([](ncclComm_t world) {
    CHECK(ncclAllReduce(data, data, 8, ncclFloat, is_odd() ? ncclMax : ncclSum, world, stream));  // reduction
  });
}

void root() {
  on_world([](ncclComm_t world) {
    CHECK(ncclBroadcast(data, data, kLarge, ncclFloat, is_odd() ? 1 : 0, world, stream));  // root
  });
}

void equal_bytes() {
  on_world([](ncclComm_t world) {
    const ncclDataType_t element = is_odd() ? ncclInt8 : ncclFloat;
    CHECK(ncclAllGather(data, data + 64, is_odd() ? 32 : 8, element, world, stream));  // equal_bytes
  });
}

void grouping() {
  on_world([](ncclComm_t world) {
    if (is_odd()) CHECK(ncclGroupStart());
    for (int step = 0; step < 2; ++step) SUM(8, world, stream);  // grouping
    if (is_odd()) CHECK(ncclGroupEnd());
  });
}

void message_size() {
  on_world([](ncclComm_t world) {
    if (rank == 0) CHECK(ncclSend(data, kLarge, ncclFloat, 1, world, stream));  // message_size
    if (rank == 1) CHECK(ncclRecv(data, is_faulty ? kLarge / 2 : kLarge, ncclFloat, 0, world, stream));
  });
}

// The keys turn the order round, so that NCCL's ranks are not the world's.
void split() {
  on_world([](ncclComm_t world) {
    ncclComm_t part = nullptr;
    CHECK(ncclCommSplit(world, rank == 0 ? NCCL_SPLIT_NOCOLOR : 7, size - rank, &part, nullptr));
    if (part == nullptr) return;
    CHECK(ncclAllReduce(data, data, 8, ncclFloat, is_odd() ? ncclMin : ncclSum, part, stream));  // split
    finish({part});
  });
}

void capture() {
  on_world([](ncclComm_t world) {
    const auto sum = [&] { SUM(8, world, stream); };  // capture
    if (is_odd()) return sum();
    cudaGraphExec_t graph = capture_graph(sum);
    CHECK(cudaGraphLaunch(graph, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaGraphExecDestroy(graph));
  });
}

// Each process drives two devices: from a thread for each, or from one thread with groups.
void several_devices(bool has_threads) {
  std::array<ncclComm_t, 2> communicators{};
  const ncclUniqueId id = share_id();
  const auto for_both = [&](auto step) {
    std::vector<std::jthread> threads;
    if (!has_threads) CHECK(ncclGroupStart());
    for (int local = 0; local < 2; ++local) {
      const auto run = [=] {
        CHECK(cudaSetDevice(2 * rank + local));
        step(local);
      };
      has_threads ? void(threads.emplace_back(run)) : run();
    }
    if (!has_threads) CHECK(ncclGroupEnd());
  };
  for_both([&](int local) { CHECK(ncclCommInitRank(&communicators.at(local), 2 * size, id, 2 * rank + local)); });
  for_both([&](int local) {
    const ncclRedOp_t op = is_odd() && local == 1 ? ncclMax : ncclSum;
    CHECK(ncclAllReduce(nullptr, nullptr, 8, ncclFloat, op, communicators.at(local), nullptr));  // devices threads
  });
  finish({communicators[0], communicators[1]});
}

const bool is_listed = add_scenarios({
    {"operation", operation},
    {"count", count},
    {"type", type},
    {"reduction", reduction},
    {"root", root},
    {"equal_bytes", equal_bytes},
    {"grouping", grouping},
    {"message_size", message_size},
    {"split", split},
    {"capture", capture},
    {"devices", [] { several_devices(false); }},
    {"threads", [] { several_devices(true); }},
});

}  // namespace
}  // namespace mismatches
