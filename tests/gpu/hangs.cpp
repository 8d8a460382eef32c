// Jobs that hang although no two calls differ, and healthy ones that look as if they might.
#include "tests/gpu/job.h"

namespace hangs {
namespace {

void skipped() {
  on_world([](ncclComm_t world) {
    for (int step = 0; step < (is_odd() ? 2 : 3); ++step) SUM(8, world, stream);  // skipped
  });
}

void ring() {
  on_world([](ncclComm_t world) {
    if (!is_faulty) CHECK(ncclGroupStart());
    CHECK(ncclSend(data, kLarge, ncclFloat, (rank + 1) % size, world, stream));  // ring
    CHECK(ncclRecv(data + kLarge, kLarge, ncclFloat, (rank + size - 1) % size, world, stream));
    if (!is_faulty) CHECK(ncclGroupEnd());
  });
}

void crossed(cudaStream_t second_stream, bool polls) {
  std::array communicators{connect_and_warm(), connect_and_warm()};
  SUM(8, communicators.at(is_odd() ? 1 : 0), stream);  // one_stream two_streams polling
  usleep(100000);
  SUM(8, communicators.at(is_odd() ? 0 : 1), second_stream);
  while (polls && cudaStreamQuery(stream) == cudaErrorNotReady) usleep(1000);
  finish({communicators[0], communicators[1]});
}

// An event carries the order from one stream to the other, and the host waits in a copy.
void through_event() {
  std::array communicators{connect_and_warm(), connect_and_warm()};
  cudaStream_t other = new_stream();
  cudaEvent_t event = nullptr;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  SUM(8, communicators.at(is_odd() ? 1 : 0), stream);  // through_event
  CHECK(cudaEventRecord(event, stream));
  CHECK(cudaStreamWaitEvent(other, event, 0));
  SUM(8, communicators.at(is_odd() ? 0 : 1), other);
  float result = 0;
  CHECK(cudaMemcpyAsync(&result, data, sizeof result, cudaMemcpyDeviceToHost, other));
  finish({communicators[0], communicators[1]});
}

// Each rank is the root on one communicator, and goes first with that.
void broadcasts_crossed() {
  std::array communicators{connect_and_warm(), connect_and_warm()};
  for (const int root : {is_odd() ? 1 : 0, is_odd() ? 0 : 1})
    CHECK(ncclBroadcast(data, data, kLarge, ncclFloat, root, communicators.at(root), stream));  // broadcasts_crossed
  finish({communicators[0], communicators[1]});
}

// The hosts block in making their connections, and no kernel is launched.
void first_messages() {
  ncclComm_t world = connect_all();
  if (!is_faulty) CHECK(ncclGroupStart());
  CHECK(ncclSend(data, 8, ncclFloat, (rank + 1) % size, world, stream));  // first_messages
  CHECK(ncclRecv(data + kLarge, 8, ncclFloat, (rank + size - 1) % size, world, stream));
  if (!is_faulty) CHECK(ncclGroupEnd());
  finish({world});
}

void slow_kernel() {
  on_world([](ncclComm_t world) {
    spin(is_odd() ? 60 : rank == 1 ? 1.5 : 0);
    SUM(8, world, stream);  // slow_kernel
  });
}

void slow_host() {
  on_world([](ncclComm_t world) {
    if (rank == 1) usleep(is_faulty ? 60000000 : 1500000);  // slow_host
    SUM(8, world, stream);
  });
}

// A wait is under way on another stream during the capture, so that a careless poller would spoil it.
void replay() {
  on_world([](ncclComm_t world) {
    cudaStream_t other = new_stream();
    spin(0.1, other);
    SUM(8, world, other);
    cudaGraphExec_t graph = capture_graph([&] {
      spin(0);
      SUM(8, world, stream);
      usleep(30000);
    });
    CHECK(cudaStreamSynchronize(other));
    for (int step = 0; step < (is_odd() ? 2 : 3); ++step) CHECK(cudaGraphLaunch(graph, stream));  // replay
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaGraphExecDestroy(graph));
  });
}

// One thread drives two devices, and must group their calls.
void ungrouped() {
  std::array<ncclComm_t, 2> communicators{};
  CHECK(ncclCommInitAll(communicators.data(), 2, nullptr));
  if (!is_faulty) CHECK(ncclGroupStart());
  for (ncclComm_t communicator : communicators) SUM(8, communicator, nullptr);  // ungrouped
  if (!is_faulty) CHECK(ncclGroupEnd());
  for (int local = 0; local < 2; ++local) {
    CHECK(cudaSetDevice(local));
    CHECK(cudaDeviceSynchronize());
  }
  finish({communicators[0], communicators[1]});
}

// Rank 0 groups a small send to rank 2 with a receive from rank 1, which is late. Rank 2 takes that send only after
// another, which rank 0 makes once its group is through. So rank 0 waits for rank 1 alone: on the host if that
// connection is new, and otherwise on the device.
void buffered_beside_late(bool is_connected) {
  std::array communicators{is_connected ? connect_and_warm() : connect_all(), connect_all()};
  const auto pass_on = [&](std::size_t which) {
    if (rank == 0) CHECK(ncclSend(data, 8, ncclFloat, 2, communicators.at(which), stream));
    if (rank == 2) CHECK(ncclRecv(data, 8, ncclFloat, 0, communicators.at(which), stream));
  };
  pass_on(0);
  pass_on(1);
  if (rank == 0) {
    CHECK(ncclGroupStart());
    pass_on(0);
    CHECK(ncclRecv(data + kLarge, 8, ncclFloat, 1, communicators[0], stream));
    CHECK(ncclGroupEnd());
  } else if (rank == 1) {
    usleep(2'500'000);
    CHECK(ncclSend(data, 8, ncclFloat, 0, communicators[0], stream));
  }
  CHECK(cudaStreamSynchronize(stream));
  pass_on(1);
  CHECK(cudaStreamSynchronize(stream));
  if (rank == 2) pass_on(0);
  finish({communicators[0], communicators[1]});
}

// The first collective is captured, and blocks in connecting to a rank that is late.
void late_capture() {
  ncclComm_t world = connect_all();
  if (rank == 1) usleep(2'500'000);
  cudaGraphExec_t graph = capture_graph([&] { SUM(8, world, stream); });
  CHECK(cudaGraphLaunch(graph, stream));
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaGraphExecDestroy(graph));
  finish({world});
}

// Rank 1 leaves. Rank 0 polls until the file `give-up` appears, aborts the communicator and ends well.
void recovers() {
  ncclComm_t world = connect_and_warm();
  if (rank == 0) SUM(8, world, stream);  // recovers
  while (cudaStreamQuery(stream) == cudaErrorNotReady && access("give-up", F_OK) != 0) usleep(10000);
  CHECK(ncclCommAbort(world));
}

const bool is_listed = add_scenarios({
    {"skipped", skipped},
    {"ring", ring},
    {"one_stream", [] { crossed(stream, false); }},
    {"two_streams", [] { crossed(new_stream(), false); }},
    {"polling", [] { crossed(stream, true); }},
    {"through_event", through_event},
    {"broadcasts_crossed", broadcasts_crossed},
    {"first_messages", first_messages},
    {"slow_kernel", slow_kernel},
    {"slow_host", slow_host},
    {"replay", replay},
    {"ungrouped", ungrouped},
    {"late_connection", [] { buffered_beside_late(false); }},
    {"late_message", [] { buffered_beside_late(true); }},
    {"late_capture", late_capture},
    {"recovers", recovers},
});

}  // namespace
}  // namespace hangs
