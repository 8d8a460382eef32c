// Correct programs: written ones, and one that a seed makes up.
#include <algorithm>
#include <random>
#include <vector>

#include "tests/gpu/job.h"

namespace healthy {
namespace {

// Legal differences between ranks.
void legal() {
  on_world([](ncclComm_t world) {
    if (rank == 0) SUM(0, world, stream);
    if (rank == 1 && ncclBroadcast(data, data, 8, ncclFloat, size, world, stream) != ncclInvalidArgument) std::abort();
    CHECK(rank == 0 ? ncclBcast(data, 8, ncclFloat, 0, world, stream)
                    : ncclBroadcast(data, data, 8, ncclFloat, 0, world, stream));

    auto scale = static_cast<float>(rank);
    ncclRedOp_t scaled{};
    CHECK(ncclRedOpCreatePreMulSum(&scaled, &scale, ncclFloat, ncclScalarHostImmediate, world));
    CHECK(ncclReduce(data, data, 8, ncclFloat, scaled, 1, world, stream));
    CHECK(ncclRedOpDestroy(scaled, world));
    CHECK(ncclReduceScatter(data, data + 64, 8, ncclFloat, ncclAvg, world, new_stream()));

    CHECK(ncclGroupStart());
    for (int offset = 0; offset < size; ++offset) {
      CHECK(ncclGroupStart());
      CHECK(ncclRecv(data + kLarge, 8, ncclFloat, (rank + offset) % size, world, stream));
      CHECK(ncclSend(data, 8, ncclFloat, offset, world, stream));
      CHECK(ncclGroupEnd());
    }
    CHECK(ncclGroupEnd());
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
    if (ncclAlltoAll == nullptr) return;
    CHECK(ncclAlltoAll(data, data + kLarge, 8, ncclFloat, world, stream));
    CHECK(ncclGather(data, data + kLarge, 8, ncclFloat, 0, world, stream));
    CHECK(ncclScatter(data, data + kLarge, 8, ncclFloat, 0, world, stream));
    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
    if (rank != 0) return;
    CHECK(ncclGroupStart());
    SUM(8, world, stream);
    CHECK(ncclGroupSimulateEnd(&estimate));
#endif
  });
}

// One graph is never launched, and another is captured while replays and ordinary calls are under way.
void graphs() {
  on_world([](ncclComm_t world) {
    cudaGraphExec_t unused = capture_graph([&] { CHECK(ncclBroadcast(data, data, 8, ncclFloat, 0, world, stream)); });
    cudaGraphExec_t replayed = capture_graph([&] { SUM(8, world, stream); });
    if (rank == 1) usleep(300000);
    for (int step = 0; step < 2; ++step) CHECK(cudaGraphLaunch(replayed, stream));
    for (int step = 0; step < 50; ++step) SUM(8, world, stream);
    cudaGraphExec_t late = capture_graph([&] { exchange(world, 8); });
    CHECK(cudaStreamSynchronize(stream));
    for (cudaGraphExec_t graph : {unused, replayed, late}) CHECK(cudaGraphExecDestroy(graph));
  });
}

// Every rank draws the same numbers, and so runs its part of one program. That is correct because all ranks take its
// steps in one order.
class RandomProgram {
 public:
  void run() {
    teams_.push_back({draw(2) == 0 ? connect_and_warm() : connect_all(), size, rank});
    // A late rank matters only if the others wait for longer than oddrank takes to be sure of a deadlock.
    const int steps = 20 + draw(20);
    const int very_late_step = draw(3 * steps);
    for (int step = 0; step < steps; ++step) {
      if (step == very_late_step) be_late(1.3);
      take_step();
    }
    CHECK(cudaDeviceSynchronize());
    for (cudaGraphExec_t graph : graphs_) CHECK(cudaGraphExecDestroy(graph));
    if (draw(2) == 0) std::ranges::reverse(teams_);
    for (const Team& team : teams_) {
      const bool finalizes = draw(2) == 0;
      if (team.communicator != nullptr && finalizes) CHECK(ncclCommFinalize(team.communicator));
      if (team.communicator != nullptr) CHECK(ncclCommDestroy(team.communicator));
    }
  }

 private:
  struct Team {
    ncclComm_t communicator;  // null on a rank that has no part in it
    int size;
    int rank;
  };

  int draw(int limit) { return static_cast<int>(random_() % static_cast<unsigned>(limit)); }
  std::size_t draw_count() { return draw(8) == 0 ? kMiB * static_cast<std::size_t>(1 + draw(3)) : 1U << draw(12); }
  const Team& draw_team() { return teams_[static_cast<std::size_t>(draw(static_cast<int>(teams_.size())))]; }

  void take_step() {
    switch (draw(12)) {
      case 0: return split();
      case 1: return capture();
      case 2:
        if (!graphs_.empty()) CHECK(cudaGraphLaunch(graphs_[random_() % graphs_.size()], stream));
        return;
      case 3: return wait();
      case 4: return be_late(0.03);
      case 5: return change_stream();
      case 6: return group(draw_team());
      case 7:
      case 8: return message(draw_team());
      default: return collective(draw_team());
    }
  }

  void collective(const Team& team) {
    const int kind = draw(6);
    const std::size_t count = draw(16) == 0 ? 0 : draw_count();
    const int root = draw(size) % team.size;
    ncclComm_t on = team.communicator;
    if (on == nullptr) return;
    if (kind == 0) CHECK(ncclBroadcast(data, data, count, ncclFloat, root, on, stream));
    if (kind == 1) CHECK(ncclReduce(data, data + kLarge, count, ncclFloat, ncclMax, root, on, stream));
    if (kind == 2) CHECK(ncclAllGather(data, data + kLarge, count, ncclFloat, on, stream));
    if (kind == 3) CHECK(ncclReduceScatter(data, data + kLarge, count, ncclFloat, ncclSum, on, stream));
    if (kind == 4) SUM(count, on, stream);
    if (kind == 5) exchange(on, count);
  }

  void message(const Team& team) {
    const int from = draw(size) % team.size;
    const int to = draw(size) % team.size;
    const std::size_t count = draw_count();
    if (team.communicator == nullptr || from == to) return;
    if (team.rank == from) CHECK(ncclSend(data, count, ncclFloat, to, team.communicator, stream));
    if (team.rank == to) CHECK(ncclRecv(data + kLarge, count, ncclFloat, from, team.communicator, stream));
  }

  void group(const Team& team) {
    const bool has_messages = draw(2) == 0;
    CHECK(ncclGroupStart());
    for (int left = 2 + draw(4); left > 0; --left) has_messages ? message(team) : collective(team);
    CHECK(ncclGroupEnd());
  }

  void capture() {
    graphs_.push_back(capture_graph([&] {
      spin(0);
      for (int left = 1 + draw(3); left > 0; --left) draw(3) == 0 ? group(draw_team()) : collective(draw_team());
    }));
  }

  // A rank with no colour still draws for the team, so it needs a size too.
  void split() {
    if (teams_.size() == 3) return;
    int color = 0;
    for (int member = 0; member < size; ++member) {
      const int drawn = draw(5);
      if (member == rank) color = drawn == 0 ? NCCL_SPLIT_NOCOLOR : drawn / 4;
    }
    const int key = draw(2) == 0 ? rank : -rank;
    Team team{nullptr, 1, 0};
    CHECK(cudaStreamSynchronize(stream));
    CHECK(ncclCommSplit(teams_.front().communicator, color, key, &team.communicator, nullptr));
    if (team.communicator != nullptr) CHECK(ncclCommCount(team.communicator, &team.size));
    if (team.communicator != nullptr) CHECK(ncclCommUserRank(team.communicator, &team.rank));
    teams_.push_back(team);
  }

  // Ranks wait in their own ways, and some not at all.
  void wait() {
    const int way = (draw(4) + rank) % 4;
    float result = 0;
    if (way == 0) CHECK(cudaStreamSynchronize(stream));
    if (way == 1) CHECK(cudaMemcpyAsync(&result, data, sizeof result, cudaMemcpyDeviceToHost, stream));
    while (way == 2 && cudaStreamQuery(stream) == cudaErrorNotReady) usleep(500);
  }

  void be_late(double seconds) {
    const bool is_on_device = draw(2) == 0;
    if (draw(size) == rank) is_on_device ? spin(seconds) : void(usleep(static_cast<useconds_t>(seconds * 1e6)));
  }

  // What follows runs on a new stream, behind all that has gone before.
  static void change_stream() {
    cudaEvent_t event = nullptr;
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    CHECK(cudaEventRecord(event, stream));
    stream = new_stream();
    CHECK(cudaStreamWaitEvent(stream, event, 0));
    CHECK(cudaEventDestroy(event));
  }

  std::mt19937 random_{seed};
  std::vector<Team> teams_;
  std::vector<cudaGraphExec_t> graphs_;
};

const bool is_listed = add_scenarios({
    {"legal", legal},
    {"graphs", graphs},
    {"random", [] { RandomProgram().run(); }},
});

}  // namespace
}  // namespace healthy
